"""Measure the level of every default: ``python -m tests.calibration [--write] [name ...]``.

The data are drawn with plain numpy. The exit status is 1 if any row overstates beyond its error.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor

# One core for each worker. This must come before numpy is loaded.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import gammalike as gl
from tests.calibration import report
from tests.calibration.families import FAMILIES, work


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only families or regimes with these words")
    parser.add_argument("--write", action="store_true", help=f"rewrite docs/{report.PAGE.name}")
    parser.add_argument("--scale", type=float, default=1, help="factor on the experiments")
    parser.add_argument("--workers", type=int, default=2, help="number of processes")
    args = parser.parse_args()
    if not 0 < args.scale < 1e6 or args.workers < 1:
        parser.error("--scale and --workers must be positive")
    if args.write and args.names:
        parser.error("--write needs the whole table, so give no names")
    if not any(chosen(family, args.names) for family in FAMILIES):
        parser.error(f"nothing matches; the families are {', '.join(FAMILIES)}")
    return args


def chosen(family, names):
    return [
        (index, study)
        for index, study in enumerate(FAMILIES[family].STUDIES)
        if not names or any(name == family or name in study.regime for name in names)
    ]


def measure(family, args, pool):
    running = [
        (study, [pool.submit(work, family, index, *chunk) for chunk in study.chunks(args.scale)])
        for index, study in chosen(family, args.names)
    ]
    return [row for study, jobs in running for row in study.rows([job.result() for job in jobs])]


def main():
    args = arguments()
    tables, families = [], {}
    with ProcessPoolExecutor(args.workers) as pool:
        for family, module in FAMILIES.items():
            if found := measure(family, args, pool):
                families[module.TITLE] = found
                tables.append(report.table(module.TITLE, found))
                print(tables[-1], end="\n\n", flush=True)
    summary = report.summary(families, gl.__version__, args.scale)
    print(summary)
    if args.write:
        report.draw(families)
        report.write(summary, "\n\n".join(tables))
    return int(any(row.overstates() for rows in families.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
