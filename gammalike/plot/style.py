"""What all figures share."""

from typing import Any

import numpy as np

from gammalike.printing import percent

# From the palette of Okabe and Ito, which stays distinct with any colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREY = "0.4"
COLOURS = BLUE, ORANGE, "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "black"
LINES = "-", "--", "-.", ":"
_CROWD = 80  # points, from which on markers of the usual size touch
_ARROW = np.column_stack(
    [[0, -7, 7, 0, 0, -4, 0, 4, 0, 0], [0, 0, 0, 0, -20, -13, -20, -13, -20, 0]]
)


def axes(ax: Any) -> Any:
    """Return the given axes, or else the current ones."""
    from matplotlib import pyplot as plt

    return plt.gca() if ax is None else ax


def point_style(values: Any) -> dict[str, float]:
    """Return marker and line sizes that leave the model visible among many points."""
    crowded = len(values) >= _CROWD
    return {"markersize": 1.5, "elinewidth": 0.3} if crowded else {"markersize": 4, "elinewidth": 1}


def literal(text: str) -> str:
    """Keep a parameter's name from being read as a formula, or hidden from a legend."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def axis_label(name: str, unit: str | None) -> str:
    """Return an axis label: the name, and the unit if one is known."""
    return literal(f"{name} ({unit})" if unit else name)


def next_style(ax: Any, kind: str) -> dict[str, Any]:
    """Return the colour, line and ``gid`` for one more curve of a kind on these axes."""
    k = sum(line.get_gid() == kind for line in ax.lines)
    return {"color": COLOURS[k % len(COLOURS)], "linestyle": LINES[k % len(LINES)], "gid": kind}


def finish(ax: Any, xlabel: str | None, ylabel: str, **legend: Any) -> Any:
    """Label the axes, add a legend if anything has a label, and return them."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**({"framealpha": 0.95, "columnspacing": 1.2} | legend))
    return ax


def make_headroom(ax: Any, share: float) -> None:
    """Extend a linear y axis upwards by a share of its height, to make room for a legend."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + share * (high - low))


def whole_ticks(ax: Any, x: Any) -> None:
    """Keep the x ticks at whole numbers if the positions, like bins, are whole steps apart."""
    from matplotlib import ticker

    if ax.get_xscale() == "linear" and (np.diff(x) % 1 == 0).all():
        locator = ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        ax.xaxis.set_major_locator(locator)


def plain_log_ticks(ax: Any) -> None:
    """Label a logarithmic x axis with plain numbers, which do not collide over a short range."""
    from matplotlib import ticker

    if ax.get_xscale() == "log":
        low, high = ax.get_xlim()
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())


def points(
    ax: Any, x: Any, table: Any, scale: Any = 1.0, xerr: Any = None, label: str | None = None
) -> None:
    """Draw a table's fluxes with error bars, and its limits with arrows."""
    weak = table.is_limit
    strong = ~weak
    if strong.any():
        flux = (table.flux * scale)[strong]
        errors = (np.array([table.flux_errn, table.flux_errp]) * scale)[:, strong]
        widths = None if xerr is None else xerr[:, strong]
        ax.errorbar(x[strong], flux, errors, widths, fmt="ok", ms=4, elinewidth=1, label=label)
    if weak.any():
        # A marker, unlike an error bar, looks the same on linear and logarithmic axes.
        arrow = {"marker": _ARROW, "fillstyle": "none", "color": GREY, "linestyle": "none"}
        limits = (table.flux_limit * scale)[weak]
        widths = None if xerr is None else xerr[:, weak]
        ax.errorbar(x[weak], limits, None, widths, ms=24, elinewidth=1, **arrow)
        ax.plot([], [], ms=16, label=f"{percent(table.cl)} upper limit", **arrow)
