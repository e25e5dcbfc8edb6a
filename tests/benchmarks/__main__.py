"""Run the benchmarks: ``python -m tests.benchmarks [--write] [name ...]``.

Each compares with a peer in the same run, after checking that both give the same answer.
"""

import argparse
import os
import platform
import re
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

# One core for both sides. This must come before numpy is loaded.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from tests.benchmarks import astro, costs, counting, each, engine, fits, instruments, models, toys
from tests.benchmarks.harness import Row, Unavailable

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
MARKER = "<!-- python -m tests.benchmarks --write rewrites the page from here on -->"


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    parts = [f"Python {platform.python_version()}"]
    for package in ("numpy", "scipy", "iminuit", "gammapy", "sherpa", "stingray"):
        with suppress(PackageNotFoundError):
            parts.append(f"{package} {version(package)}")
    if "ROOT" in sys.modules:
        parts.append(f"ROOT {sys.modules['ROOT'].__version__}")
    processor = model[1] if model else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}; {', '.join(parts)}."


def table_row(cells):
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="run only benchmarks whose name holds one of these"
    )
    parser.add_argument("--write", action="store_true", help=f"rewrite docs/{PAGE.name}")
    args = parser.parse_args()
    lines = []

    def emit(cells):
        print(table_row(cells), flush=True)
        lines.append(table_row(cells[:-1]))  # the targets are for developers alone

    emit([field.capitalize() for field in Row._fields])
    emit(["---"] * len(Row._fields))
    for module in (costs, fits, engine, each, counting, models, toys, astro, instruments):
        for name, benchmark in vars(module).items():
            label = f"{module.__name__.rpartition('.')[2]}.{name}"
            if name.startswith("bench_") and any(part in label for part in args.names or [""]):
                try:
                    for row in benchmark():
                        emit(row)
                except Unavailable as reason:
                    emit([label, f"not run: {reason}", "", "", "", ""])
    print(f"\n{machine()}")
    if args.write:
        text, _ = PAGE.read_text("utf-8").split(MARKER)
        PAGE.write_text("\n".join([text + MARKER, "", *lines, "", machine(), ""]), "utf-8")


if __name__ == "__main__":
    main()
