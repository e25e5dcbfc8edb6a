"""Figures of spectra, light curves, pulses and positions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.astro.sky.position import Position, sky_position
from gammalike.astro.spectral.flux import flux_band
from gammalike.astro.spectral.flux_points import FluxPoints
from gammalike.astro.timing.pulsation import read_weighted
from gammalike.astro.timing.variability import Variability
from gammalike.cost.base import Cost
from gammalike.cost.binned import Binned
from gammalike.cost.chi2 import Chi2
from gammalike.cost.events import EventCost
from gammalike.fitting.fit import as_fit
from gammalike.fitting.result import Fit
from gammalike.inference.decorrelation import decorrelation_energy
from gammalike.inputs import checks
from gammalike.inputs.model import Function
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Array
from gammalike.plot import style
from gammalike.plot.costs import draw_histogram, error_bars, histogram_of
from gammalike.plot.inference import contours
from gammalike.plot.style import BLUE, GREY, ORANGE, axes, finish, point_style

_WIDEST_BAND = 100  # the factor about the flux at which a band that reaches 0 or infinity is cut
_DATA_MARKERS = "s^vPX"  # circles are for flux points, and diamonds for decorrelation energies
_PULL_HEIGHT = 0.3  # of the panel of pulls, in units of the main panel's height
_PULL_DROP = 0.33  # of that panel's bottom below the main one's, likewise


def spectrum(
    fit: Any = None,
    points: FluxPoints | None = None,
    *,
    energy_range: Any = None,
    model: Function | None = None,
    power: float = 2,
    ax: Any = None,
    label: str | None = None,
) -> Any:
    r"""Draw :math:`E^2\, dN/dE`: a fit with its 1 sigma band and decorrelation energy, and points.

    Parameters
    ----------
    fit : Fit or Minuit, optional
        The fit. Leave it out to draw only the points and limits.
    points : FluxPoints, optional
        From `gammalike.flux_points`.
    energy_range : (float, float), optional
        For the band, by default that of the data.
    model : callable, optional
        As for `gammalike.flux_band`.
    power : float
        The power of the energy that multiplies the flux.
    ax, label
        As for `profile`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import gammalike as gl
    >>> response = gl.Response([1, 2, 4, 8], exposure=1e13)
    >>> cost = gl.OnOff([60, 25, 2], [40, 20, 10], 0.2, response, gl.spectra.power_law)
    >>> fit = gl.fit(cost, {"amplitude": 1e-11, "index": 2})
    >>> ax = gl.plot.spectrum(fit, gl.flux_points(fit, [1, 2, 4, 8]))
    """
    if fit is None and points is None:
        raise TypeError("give fit, points or both")
    fit = None if fit is None else as_fit(fit)
    ax = axes(ax)
    energy_unit = (fit.objective if points is None else points).energy_unit
    if fit is not None:
        ends = _data_range(fit) if energy_range is None else energy_range
        low, high = checks.edges(ends, "energy_range", energy_unit)[[0, -1]]
        if points is None or not fit.at_limit:  # a non-detection has only its limits
            _band(ax, fit, model, np.geomspace(low, high, 100), power, label)
        _published(ax, fit, power, label)
    if points is not None:
        widths = np.abs([points.e_min, points.e_max] - points.energy)
        legend = _belonging_to(label, "flux points")
        style.points(ax, points.energy, points, points.energy**power, widths, legend)
    ax.set(xscale="log", yscale="log")
    style.plain_log_ticks(ax)
    factor = _raised("$E$", power)
    unit = _raised(energy_unit, power - 1)
    is_flux = getattr(points if fit is None else fit.objective, "is_flux", None) is not False
    ylabel = f"{factor}dN/dE" + (f" ({unit}cm$^{{-2}}$ s$^{{-1}}$)" if is_flux else "")
    return finish(ax, f"energy ({energy_unit})", ylabel)


def _raised(symbol: str, power: float) -> str:
    """Return a power of a symbol as a factor in a label."""
    if power == 0:
        return ""
    return f"{symbol} " if power == 1 else f"{symbol}$^{{{power:g}}}$ "


def _belonging_to(label: str | None, entry: str) -> str:
    """Return a legend entry, which names its fit if that has a label."""
    return f"{label}, {entry}" if label else entry


def _band(ax: Any, fit: Fit, model: Any, energy: Any, power: float, label: str | None) -> None:
    band = flux_band(fit, energy, model)
    line = style.next_style(ax, "spectrum")
    colour = line["color"]
    flux = band.flux * energy**power
    ax.plot(energy, flux, label=label or r"fit, with $1\sigma$ band", **line)
    upper = band.upper * energy**power
    middle = np.where(flux > 0, flux, upper)
    ends = np.clip(
        [band.lower * energy**power, upper], middle / _WIDEST_BAND, middle * _WIDEST_BAND
    )
    ax.fill_between(energy, *ends, color=colour, alpha=0.2, linewidth=0)
    with suppress(ValueError):  # there is none if the shape is fixed
        pivot = decorrelation_energy(fit, model)
        legend = "decorrelation energy"
        if not label:
            legend += f", {pivot.energy:.3g} {fit.objective.energy_unit}"
        if energy[0] < pivot.energy < energy[-1]:
            place = pivot.energy, pivot.flux * pivot.energy**power
            is_listed = legend in ax.get_legend_handles_labels()[1]
            entry = None if is_listed else legend
            ax.plot(*place, "D", mfc="none", mec=colour, mew=1.5, zorder=3, label=entry)


def _published(ax: Any, fit: Fit, power: float, label: str | None) -> None:
    """Draw the points of any `Chi2` terms."""
    terms = [term for term, _ in fit.objective.split(fit.point.x) if isinstance(term, Chi2)]
    terms = [term for term in terms if not isinstance(term.x, Response)]  # which are no fluxes
    for k, (x, y, errors, limit) in enumerate(map(error_bars, terms)):
        ax.errorbar(
            x,
            y * x**power,
            errors * x**power,
            uplims=limit,
            fmt=_DATA_MARKERS[k % len(_DATA_MARKERS)] + "k",
            label=_belonging_to(label, "data" if len(terms) == 1 else f"data set {k + 1}"),
            **point_style(x),
        )


def _data_range(fit: Fit) -> tuple[float, float]:
    terms = [term for term, _ in fit.objective.split(fit.point.x)]
    spans = [term.span for term in terms if isinstance(term, Cost) and term.span]
    if not spans or not 0 < (ends := np.hstack(spans)).min() < ends.max() < np.inf:
        raise ValueError("the data do not give a range of energies; pass energy_range")
    return ends.min(), ends.max()


def counts(fit: Any, term: int | None = None, *, ax: Any = None) -> Any:
    r"""Draw data in bins with their prediction, and below them the pulls :math:`\pm\sqrt{C_i}`.

    Parameters
    ----------
    fit : Fit or Minuit
        A fit of counts, points or events. Events are binned along their first coordinate; of
        ON and OFF events, the ON ones are.
    term : int, optional
        Which term to draw, if the cost is a sum of several data sets.
    ax
        As for `profile`. The pulls take the lower part of its place, and are ``ax.child_axes[0]``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.CStat([60, 25, 16], gl.Response([1, 2, 4, 8]), gl.spectra.power_law, background=3)
    >>> ax = gl.plot.counts(gl.fit(cost, {"amplitude": 100, "index": 2}))
    """
    fit = as_fit(fit)
    shares = fit.objective.split(fit.point.x)
    binned = [k for k, (cost, _) in enumerate(shares) if isinstance(cost, Binned)]
    lists = [k for k, (cost, _) in enumerate(shares) if isinstance(cost, EventCost)]
    usual = binned or lists
    if not usual:
        raise TypeError("fit has no counts, points or events to draw")
    term = usual[0] if term is None and len(usual) == 1 else term
    if term is None or term not in binned + lists:
        choices = ", ".join(map(str, sorted(binned + lists)))
        raise ValueError(f"term must say which data set to draw: one of {choices}")
    cost, values = shares[term]
    ax = axes(ax)
    if term in lists:
        histogram = histogram_of(cost.event_lists()[0], values)
        draw_histogram(histogram, ax)
        _pulls_below(ax, histogram.middle, histogram.pulls, _coordinate(cost))
    else:
        cost.visualize(values, ax)
        pulls = np.ravel(cost.pulls(values))
        _pulls_below(ax, cost.axis()[1], pulls[~np.isnan(pulls)], _coordinate(cost))
    return finish(ax, None, ax.get_ylabel() or "y")


def _pulls_below(ax: Any, middle: Array, pulls: Array, label: str) -> None:
    lower = ax.inset_axes([0, -_PULL_DROP, 1, _PULL_HEIGHT], sharex=ax)
    lower.axhspan(-1, 1, color=BLUE, alpha=0.15, linewidth=0)
    lower.axhline(0, color=BLUE, linewidth=1)
    lower.plot(middle, pulls, "ok", markersize=point_style(middle)["markersize"])
    reach = max(3, 1.15 * np.abs(pulls[np.isfinite(pulls)]).max(initial=0))
    lower.set(ylim=(-reach, reach), ylabel="pull", xlabel=label)
    style.plain_log_ticks(lower)
    ax.tick_params(labelbottom=False, which="both")
    if ax.figure.get_layout_engine() is None:  # make room; a layout engine does so itself
        x, y, width, height = ax.get_position().bounds
        main = height / (1 + _PULL_DROP)
        ax.set_position([x, y + height - main, width, main])


def _coordinate(cost: Cost) -> str:
    """Return the label of a cost's x axis."""
    if cost.energy_unit or cost.is_flux:
        return style.axis_label("energy", cost.energy_unit or "TeV")
    has_x = cost.model or isinstance(cost, EventCost)
    return style.axis_label("x", cost.x_unit) if has_x else "bin"


def light_curve(found: Variability, *, ax: Any = None) -> Any:
    r"""Draw the flux :math:`(n_\mathrm{on} - \alpha n_\mathrm{off}) / X` and the best constant.

    Parameters
    ----------
    found : Variability
        From `gammalike.variability`.
    ax
        As for `profile`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import gammalike as gl
    >>> ax = gl.plot.light_curve(gl.variability([40, 45, 90], [100, 100, 100], 0.1, 1e12))
    """
    ax = axes(ax)
    curve = found.light_curve
    legend = rf"constant flux, rejected at {found.significance:.1f}$\sigma$"
    ax.axhline(
        found.flux,
        color=BLUE,
        linestyle="--",
        label=legend if found.significance > 2 else "constant flux",
    )
    ax.axhline(0, color=GREY, linewidth=0.5)
    style.points(ax, curve.time, curve, label="flux")
    style.make_headroom(ax, 0.3)
    style.whole_ticks(ax, curve.time)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=5)
    xlabel = style.axis_label("time", curve.time_unit)
    ylabel = f"flux ({curve.flux_unit or 'counts per unit of exposure'})"
    return finish(ax, xlabel, ylabel, ncols=2, loc="upper center")


def phaseogram(
    phases: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    fit: Any = None,
    bins: int = 40,
    ax: Any = None,
) -> Any:
    r"""Draw two turns of weighted counts, :math:`\sum w \pm \sqrt{\sum w^2}` in each bin.

    Parameters
    ----------
    phases, weights
        As for `gammalike.h_test`.
    fit : Fit or Minuit, optional
        A fit of a `gammalike.PulseTemplate` to the same photons.
    bins : int
        Per turn.
    ax
        As for `profile`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> ax = gl.plot.phaseogram(np.random.default_rng(1).normal(0.3, 0.1, 500))
    """
    values, given, keep = read_weighted(phases, "phases", weights)
    given = given if keep is None else given * keep
    bins = checks.integer(bins, "bins")
    ax = axes(ax)
    sums = _two_turns(values, given, bins)
    errors = np.sqrt(_two_turns(values, given**2, bins))
    edges = np.linspace(0, 2, 2 * bins + 1)
    ax.stairs(sums, edges, color="black", linewidth=0.8, baseline=None, label="data")
    ax.errorbar(edges[:-1] + 0.5 / bins, sums, errors, fmt="none", color="black", linewidth=0.8)
    if fit is not None:
        fit = as_fit(fit)
        grid = np.linspace(0, 2, 1001)
        spread = (grid[:, None] + np.linspace(-0.475, 0.475, 20) / bins).ravel() % 1  # over a bin
        same = fit.cost.weights.shape == given.shape
        pulsed = np.average(fit.cost.weights, weights=given if same else None)
        density = fit.cost.density(spread, pulsed, fit.values.tolist())
        density = density.reshape(len(grid), -1).mean(axis=1)
        ax.plot(grid, density * given.sum() / bins, color=BLUE, label="template")
    ax.set(xlim=(0, 2), ylim=(0, 1.2 * ax.get_ylim()[1]))
    ylabel = "counts" if weights is None else "weighted counts"
    return finish(ax, "phase", ylabel, ncols=2, loc="upper right")


def _two_turns(phases: Any, weights: Any, bins: int) -> Any:
    """Return the summed weights in each bin of phase, twice in a row."""
    return np.tile(np.histogram(phases % 1, bins, (0, 1), weights=weights)[0], 2)


def position(
    found: Position,
    cl: Sequence[float] = (0.6827, 0.9545),
    *,
    counterparts: dict[str, Any] | None = None,
    ax: Any = None,
    label: str | None = None,
) -> Any:
    r"""Draw a source's contours, in offsets :math:`(\Delta\alpha \cos\delta, \Delta\delta)`.

    The offsets are from the centre of the fitted region. East is to the left.

    Parameters
    ----------
    found : Position
        From `gammalike.fit_position`.
    cl : sequence of float
        The levels.
    counterparts : dict, optional
        ``(ra, dec)`` of objects to mark, by name.
    ax, label
        As for `contours`. Fits on the same axes need the same centre.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> ra, dec = np.random.default_rng(1).normal([10, 0], 0.05, (100, 2)).T
    >>> found = gl.fit_position(ra, dec, (10, 0), 1, fixed={"sigma": 0.05})
    >>> ax = gl.plot.position(found, counterparts={"A": (10, 0)})
    """
    frame = found.fit.cost.frame
    marks = {
        name: frame.offsets(*sky_position(at, name)) for name, at in (counterparts or {}).items()
    }
    ax = contours(found.fit, "east", "north", cl, ax=ax, label=label, size=32)
    for k, (name, offsets) in enumerate(marks.items()):
        ax.plot(*offsets, "*Ds^v"[k % 5], color=ORANGE, ms=9, mec="k", label=style.literal(name))
    ax.set_aspect("equal", adjustable="datalim")
    ax.xaxis.set_inverted(True)
    ax.locator_params(nbins=6)
    return finish(ax, f"degrees east of RA {frame.ra:g}", f"degrees north of Dec {frame.dec:g}")
