"""The rows as Markdown, between markers of the manual's page."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tests.calibration.harness import AIM, SLACK

PAGE = Path(__file__).parents[2] / "docs" / "validation.md"
BEGIN = "<!-- python -m tests.calibration --write rewrites the {} from here ... -->"
END = "<!-- ... to here -->"
COLUMNS = ["Regime", "Statement", "Promised", "Measured", "Trials", "Catches", "Refused"]
FIGURE = PAGE.with_name("calibration.png")


def table(title, rows):
    lines = [f"### {title}", "", _line(COLUMNS), _line(["---"] * len(COLUMNS))]
    regime = None
    for row in rows:
        shown = "" if row.regime == regime else row.regime
        regime = row.regime
        trials = f"{row.trials:,}" if row.trials or row.refused else "exact"
        cells = [shown, row.promise.statement, _promised(row.promise), _measured(row), trials]
        lines.append(_line([*cells, _catches(row), str(row.refused or "")]))
    return "\n".join(lines)


def summary(families, version, scale):
    """Return the lines that open the page, from the rows of each family by its title."""
    rows = [row for own in families.values() for row in own]
    rates = [row for row in rows if row.is_rate]
    weak = sum(row.catches() > AIM for row in rates)
    return (
        f"Of {len(rows)} rows, {sum(row.overstates() for row in rows)} overstate. "
        f"Of the {len(rates)} that measure a miss rate, {len(rates) - weak} would catch one "
        f"that is {AIM} times too high, and {weak} say that they cannot. "
        f"This is gammalike {version}, at `--scale {scale:g}`."
    )


def draw(families):
    """Plot each row's miss rate over the stated one."""
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    ax, first = figure.subplots(), 0
    for title, rows in families.items():
        rows = [row for row in rows if row.is_rate and row.catches() <= AIM]
        ratios = [row.wrong / row.stated for row in rows]
        errors = [row.error / row.stated for row in rows]
        if rows:
            ax.errorbar(first + np.arange(len(rows)), ratios, errors, fmt=".", lw=0.7, label=title)
        first += len(rows)
    ax.axhspan(0, SLACK, color="0.93")
    ax.axhline(1, color="black", lw=0.8)
    ax.set(xticks=[], xlabel="rows of the table", ylabel="misses / stated misses", ylim=(0, AIM))
    figure.legend(loc="outside lower center", ncols=3, fontsize="small", frameon=False)
    figure.savefig(FIGURE, dpi=100)


def _catches(row):
    if not row.is_rate:
        return ""
    factor = row.catches()
    return f"{factor:.1f}" if factor <= AIM else f"only {factor:.2g}" if factor < 100 else "nothing"


def write(summary, tables):
    page = PAGE.read_text("utf-8")
    for part, text in {"summary": summary, "tables": tables}.items():
        before, begin, rest = page.partition(BEGIN.format(part))
        page = f"{before}{begin}\n\n{text}\n\n{END}{rest.partition(END)[2]}"
    PAGE.write_text(page, "utf-8")


def _line(cells):
    return f"| {' | '.join(cells)} |"


def _promised(promise):
    percent = f"{100 * promise.level:.3g} %"
    return {
        "covers": f"covers {percent}",
        "false alarms": f"{percent} false"
        + (f", within {promise.sigmas} sigma" if promise.sigmas else ""),
        "bias": "no bias",
        "detects": "",
    }[promise.kind]


def _measured(row):
    if row.promise.kind == "bias":
        text = f"{row.measured:+.2f} ± {row.error:.2f} sigma"
    elif row.trials:
        digits = max(1, 1 - int(np.floor(np.log10(100 * row.error)))) if row.error > 0 else 1
        text = f"{100 * row.measured:.{digits}f} ± {100 * row.error:.{digits}f} %"
    else:
        text = f"{100 * row.measured:.3g} %"
    if not np.isnan(row.worst):
        text += f" (worst {100 * row.worst:.3g} %)"
    return f"**{text}, overstated**" if row.overstates() else text
