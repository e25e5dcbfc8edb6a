"""Figures of likelihoods, toys and limits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.fitting.fit import as_fit
from gammalike.inference.contour import contour
from gammalike.inference.profile import profile as scan
from gammalike.inputs import checks
from gammalike.instrument.bins import spans_decades
from gammalike.plot.style import (
    BLUE,
    GREY,
    LINES,
    ORANGE,
    axes,
    axis_label,
    finish,
    literal,
    next_style,
    whole_ticks,
)
from gammalike.printing import percent
from gammalike.results import Coverage, Interval, Limit, ends_of
from gammalike.stats.significance import CLS_BANDS
from gammalike.toys.expected import ExpectedLimits
from gammalike.toys.null import NullDistribution


def profile(
    fit: Any,
    name: str,
    statement: Interval | Limit | None = None,
    *,
    ax: Any = None,
    label: str | None = None,
) -> Any:
    r"""Draw the profile likelihood :math:`-2 \Delta \ln L` of a parameter.

    Parameters
    ----------
    fit, name
        As for `gammalike.profile`.
    statement : Interval or Limit, optional
        The range to shade.
    ax : Axes, optional
        Where to draw, by default the current axes. Every figure returns them.
    label : str, optional
        For the legend.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.OnOff(12, 20, 0.25), {"signal": 5})
    >>> ax = gl.plot.profile(fit, "signal", gl.upper_limit(fit, "signal"))
    """
    ends = np.array(() if statement is None else ends_of(statement, "interval"), float)
    fit = as_fit(fit)
    curve = scan(fit, name, size=81)
    span = np.r_[curve.values[[0, -1]], ends[np.isfinite(ends)]]
    if span.min() < span[0] or span.max() > span[1]:
        i = fit.objective.index(name)
        wide = np.linspace(span.min(), span.max() + 0.1 * np.ptp(span), 81)
        allowed = wide.clip(fit.objective.lower[i], fit.objective.upper[i])
        curve = scan(fit, name, np.unique(allowed))
    ax = axes(ax)
    style = next_style(ax, "profile")
    ax.plot(curve.values, curve.delta_ts, label=label, **style)
    if statement is not None:
        what = f"{statement.side} limit" if isinstance(statement, Limit) else "interval"
        shown = ends.clip(*curve.values[[0, -1]])
        legend = f"{percent(statement.cl)} {what} ({statement.method})"
        ax.axvspan(*shown, color=style["color"], alpha=0.15, linewidth=0, label=legend)
        for end in ends[(shown == ends) & (ends > curve.values[0])]:
            rise = np.interp(end, curve.values, curve.delta_ts)
            side = np.sign(end - curve.best)
            ax.plot([end, end], [0, rise], "-o", color=style["color"], linewidth=1, markevery=[1])
            outward = {"ha": "left" if side > 0 else "right", "textcoords": "offset points"}
            ax.annotate(f"{end:.4g}", (end, rise), (6 * side, -9), **outward)
    ax.margins(x=0)  # a margin beside the shading would look like an end
    ax.set_ylim(bottom=0)
    return finish(
        ax, axis_label(name, fit.printed_units.get(name)), r"$-2\,\Delta \ln L$", loc="upper center"
    )


def contours(
    fit: Any,
    name1: str,
    name2: str,
    cl: Sequence[float] = (0.6827, 0.9545),
    *,
    size: int = 48,
    ax: Any = None,
    label: str | None = None,
) -> Any:
    r"""Draw joint confidence regions, whose edges are at a rise of :math:`-2 \ln(1 - \mathrm{cl})`.

    Parameters
    ----------
    fit, name1, name2, size
        As for `gammalike.contour`.
    cl : sequence of float
        The levels.
    ax, label
        As for `profile`. The legend gives each level, after the label if there is one.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(lambda a, b: a**2 + (a - b) ** 2, {"a": 1, "b": 1})
    >>> ax = gl.plot.contours(fit, "a", "b")
    """
    fit = as_fit(fit)
    found = [contour(fit, name1, name2, level, size=size) for level in np.atleast_1d(cl).tolist()]
    ax = axes(ax)
    colour = next_style(ax, "best fit")["color"]
    for k, ring in enumerate(found):
        legend = f"{label}, {percent(ring.cl)}" if label else percent(ring.cl)
        ax.fill(ring.x, ring.y, color=colour, alpha=0.12, linewidth=0)
        ax.plot(ring.x, ring.y, LINES[k % len(LINES)], color=colour, label=legend)
    marker = "+xosD^v"[sum(line.get_gid() == "best fit" for line in ax.lines) % 7]
    legend = f"{label}, best fit" if label else "best fit"
    ax.plot(*found[0].best, marker, color=colour, gid="best fit", label=legend)
    ax.margins(0.2)  # room for the legend in a corner
    return finish(ax, *(axis_label(name, fit.printed_units.get(name)) for name in (name1, name2)))


def null_distribution(toys: NullDistribution, *, ax: Any = None) -> Any:
    r"""Draw the share of toys above each TS, :math:`P(\mathrm{TS} \ge t)`, beside Wilks' law.

    Parameters
    ----------
    toys : NullDistribution
        From `gammalike.toys.null_distribution`.
    ax
        As for `profile`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.OnOff(12, 20, 0.25), {"signal": 5})
    >>> ax = gl.plot.null_distribution(gl.toys.null_distribution(fit, {"signal": 0}, rng=1))
    """
    highest = np.max(toys.ts, where=np.isfinite(toys.ts), initial=1.0)
    visible = toys.observed < 2 * highest
    ts = np.linspace(0, 1.05 * max(highest, toys.observed * visible), 400)[1:]
    share = toys.tail(ts)
    ax = axes(ax)
    error = np.sqrt(share * (1 - share) / toys.n)
    ax.fill_between(ts, share - error, share + error, color=BLUE, alpha=0.25, linewidth=0)
    ax.plot(ts, share, color=BLUE, label=f"{toys.n:,} toys")
    ax.plot(ts, toys.asymptotic_tail(ts), "--", color=ORANGE, label="Wilks' theorem")
    data = ax.axvline(toys.observed) if visible else ax.plot([], [])[0]
    data.set(color="black", linestyle=":", label=f"data: TS = {toys.observed:.3g}")
    ax.set(yscale="log", ylim=(0.3 / toys.n, 1.2), xlim=(0, ts[-1]))
    return finish(ax, "TS", "fraction of experiments above")


def coverage(found: Coverage, *, ax: Any = None, label: str | None = None) -> Any:
    r"""Draw the coverage :math:`P(\theta \in I \mid \theta)` against the true value.

    Parameters
    ----------
    found : Coverage
        From `gammalike.toys.coverage` or `gammalike.Counting.coverage`.
    ax, label
        As for `profile`. The label defaults to the method, so that several can share the axes.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> ax = gl.plot.coverage(gl.Counting(0, 12, 0.25).coverage(np.linspace(0, 20, 100)))
    """
    ax = axes(ax)
    style = next_style(ax, "coverage") | {"label": label or literal(found.method), "linewidth": 1.3}
    if not any(
        line.get_gid() == "nominal" and line.get_ydata()[0] == found.cl for line in ax.lines
    ):
        ax.axhline(
            found.cl, color=GREY, linewidth=1, gid="nominal", label=f"nominal {percent(found.cl)}"
        )
    order = np.argsort(found.truths)
    is_from_toys = np.any(found.error)
    ax.plot(found.truths[order], found.coverage[order], marker="o" if is_from_toys else "", **style)
    if is_from_toys:
        ax.errorbar(found.truths, found.coverage, found.error, fmt="none", color=style["color"])
    return finish(ax, f"true {literal(found.name)}", "coverage")


def expected_limits(
    x: ArrayLike, limits: Any, *, ax: Any = None, xlabel: str = "hypothesis"
) -> Any:
    r"""Draw upper limits with those expected without a signal, at :math:`\pm 1` and 2 sigma.

    Parameters
    ----------
    x : array-like
        What the limits are for, such as a particle's mass.
    limits : sequence of results, or Limit
        For each ``x``, a result of `gammalike.toys.expected_limits` or a limit with
        ``method="cls"``. Or one such limit of arrays from `gammalike.Counting`.
    ax
        As for `profile`.
    xlabel : str
        What ``x`` is.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import gammalike as gl
    >>> limits = gl.Counting([9, 7, 1], [40, 20, 10], 0.2).upper_limit(method="cls")
    >>> ax = gl.plot.expected_limits([1, 2, 3], limits, xlabel="mass (TeV)")
    """
    each = [limits] if isinstance(limits, Limit | ExpectedLimits) else list(limits)
    if not each or any(limit.expected is None for limit in each):
        raise ValueError(
            "limits has no expected bands; find them with gl.toys.expected_limits or method='cls'"
        )
    x = checks.array(x, "x", unit=checks.STANDARD)
    values = [limit.value if isinstance(limit, Limit) else limit.observed for limit in each]
    observed = np.ma.hstack([np.ma.ravel(value) for value in values])
    bands = np.ma.hstack([limit.expected.reshape(len(CLS_BANDS), -1) for limit in each])
    if x.shape != observed.shape:
        raise ValueError(f"x has shape {x.shape}, for {observed.size} limits")
    if np.isnan(bands).any():
        raise ValueError(
            "the bands of CLs are not known here; find them with gl.toys.expected_limits"
        )
    order = np.argsort(x)
    x, observed, bands = x[order], observed[order], bands[:, order]
    ax = axes(ax)
    ax.fill_between(
        x, bands[0], bands[4], color="#F7E3B3", linewidth=0, label=r"expected $\pm 2\sigma$"
    )
    ax.fill_between(
        x, bands[1], bands[3], color="#56B4E9", linewidth=0, label=r"expected $\pm 1\sigma$"
    )
    ax.plot(x, bands[2], "--k", linewidth=1, label="expected")
    ax.plot(x, observed, "k", label="observed")
    ax.set(xscale="log" if spans_decades(x, x) else "linear", yscale="log", xmargin=0)
    whole_ticks(ax, x)
    first = each[0]
    kind = "CLs upper limit" if first.method == "cls" else "upper limit"
    return finish(ax, xlabel, f"{percent(first.cl)} {kind} on {literal(first.name)}")
