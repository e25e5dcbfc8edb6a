"""Profile intervals of a flux, at one energy or along many, and whether an error describes them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from gammalike.fitting.fit import fit as minimum
from gammalike.fitting.fit import refit
from gammalike.fitting.objective import FitError
from gammalike.fitting.result import Fit
from gammalike.fitting.steps import guessed
from gammalike.inference.limits import interval, lower_limit, upper_limit
from gammalike.inference.quantities import within
from gammalike.numerics.arrays import Array, moved

_ENERGIES = 30  # across the data, at which the sign of a component is looked at
_FIRST_PARTS = 2  # of a band, each of which is halved at least once
_INTERPOLATION_ERROR = 0.01  # of an end's distance from the best flux
_NARROWEST = 0.08  # of a band; across less, the linear error shows even a break well enough
_WEAK = 0.3  # a relative error from which the ends no longer follow it
_LOPSIDED = 0.2
"""The share by which an end may miss the symmetric error. For a flux that is normal in its
logarithm, the truth then lies 5 errors away in no more than 0.2 % of experiments."""
_USUAL_INDICES = np.array([0.0, 6.0])  # known sources lie well within these

SHAPELESS_TS = 9
"""Below this a fitted shape follows the noise, however small its errors look."""

Spectrum = Callable[[Array, Array], Array]
"""From energies and all parameters to the flux."""


class Ends(NamedTuple):
    """The ends of 68.27 % intervals, which are NaN if there are none, and what to say of them."""

    lower: Any
    upper: Any
    notes: tuple[str, ...] = ()


def as_a_flux(fit: Fit, flux: Spectrum) -> tuple[Fit, tuple[str, ...]]:
    """Return the fit with the bounds that the interval of a flux needs, and notes."""
    bounded = _not_negative(fit, flux)
    limited, notes = _with_index_limited(bounded, flux)
    if not np.array_equal(bounded.point.x, fit.point.x):
        notes += ("a fitted amplitude is negative, so it was bounded at 0",)
    return limited, (*fit.caveats, *notes)


@np.errstate(all="ignore")
def _not_negative(fit: Fit, flux: Spectrum) -> Fit:
    """Bound at 0 an amplitude that scales all of the flux, or all that add to a negative one."""
    objective, x = fit.objective, fit.generic.x
    for i in objective.free_positions:
        role = objective.roles[i]
        if role.is_linear and objective.lower[i] < 0 < objective.upper[i]:
            ends = [end for span in objective.spans(i)[:1] for end in span if 0 < end < np.inf]
            energy = np.geomspace(min(ends, default=1.0), max(ends, default=1.0), _ENERGIES)
            without, with_it = (flux(energy, moved(x, i, value)) for value in (0.0, abs(x[i])))
            adds = np.all(with_it >= without) and np.any(with_it > without)
            is_negative = np.mean(flux(energy, fit.point.x) < 0) > 0.5
            if adds and (is_negative or role.is_signal(objective.lower[i]) or not without.any()):
                objective = objective.limiting(i, 0.0, objective.upper[i])
    return within(fit, objective)


def _with_index_limited(fit: Fit, flux: Spectrum) -> tuple[Fit, tuple[str, ...]]:
    """Return the fit with a range for the free index of an undetected source, and say so.

    Without a signal the index has no effect, so it would run off in the profile.
    """
    objective = fit.objective
    notes: tuple[str, ...] = ()
    for j in _loose_shapes_if_undetected(fit):
        low, high = np.sort(_softening(fit, flux, j) * _USUAL_INDICES) + 0.0
        low, high = max(low, objective.lower[j]), min(high, objective.upper[j])
        if low < high:
            objective = objective.limiting(j, low, high)
            notes += (
                f"the source is not detected, so {objective.names[j]} was kept between {low:g} "
                f"and {high:g}; fix it, or bound it with limits=, to assume otherwise",
            )
    return (refit(fit, objective) if notes else fit), notes


def _loose_shapes_if_undetected(fit: Fit) -> list[int]:
    objective = fit.objective
    faint = [i for i in objective.free_positions if fit.ts_of(i) < SHAPELESS_TS]
    shapes = {j for i in faint for j in objective.roles[i].shapes}
    return [j for j in sorted(shapes) if objective.free[j] and not objective.has_range[j]]


@np.errstate(all="ignore")
def _softening(fit: Fit, flux: Spectrum, j: int) -> int:
    """Return 1 if a spectrum goes as the energy to minus a parameter, -1 if to plus, or else 0."""
    ends = [end for span in fit.objective.spans(j) for end in span if 0 < end < np.inf]
    if not ends:
        return 0
    energy = min(ends) * np.array([1.0, 1.5, 2.0])
    x = fit.generic.x
    ratio = flux(energy, moved(x, j, x[j] + 1)) / flux(energy, x)
    slopes = -np.diff(np.log(ratio)) / np.diff(np.log(energy))
    return next((sign for sign in (1, -1) if np.allclose(slopes, sign)), 0)


def ends_of(fit: Fit, flux: Callable[[Any], Any]) -> Ends:
    """Return the interval of a function of all parameters."""
    value = np.asarray(flux(fit.values)).item()
    # A fit that ends where a bin's mean is 0 may be its own fingerprint, so a step is tried too.
    x, objective = fit.generic.x, fit.objective
    trials = x, objective.clip(x + objective.free * guessed(x, fit.point.steps) / 2)
    if all(np.asarray(flux(trial)).item() == value for trial in trials):
        return Ends(value, value)  # it depends on no free parameter, as beyond a spectrum's end
    try:
        found = interval(fit, flux)
    except (ValueError, FitError) as refusal:
        return Ends(np.nan, np.nan, (f"there is no interval: {refusal}",))
    return Ends(
        found.lower,
        found.upper,
        tuple(n for n in found.notes if "minimum" in n and n not in fit.caveats),
    )


def may_diverge(fit: Fit, integral: Callable[[Any], float], sigma: float) -> bool:
    """Whether an integral is infinite at a one-sided limit of a shape parameter."""
    objective = fit.objective
    amplitudes = [i for i in objective.free_positions if objective.roles[i].shapes]
    shapes = {j for i in amplitudes for j in objective.roles[i].shapes if objective.free[j]}
    for j, end_of in product(sorted(shapes), (lower_limit, upper_limit)):
        name = objective.names[j]
        try:
            x = minimum(fit, fixed={name: end_of(fit, name, sigma=sigma).value}).point.x
        except (ValueError, FitError):
            continue
        # Where the best amplitude is 0, a small one is allowed too.
        absent = [i for i in amplitudes if x[i] == objective.roles[i].off]
        if np.isinf(integral(moved(x, absent, fit.generic.x[absent]))):
            return True
    return False


def lower_end_of(fit: Fit, flux: Callable[[Any], Any]) -> Ends:
    """Return the interval of a function that is not bounded above."""
    try:
        return Ends(lower_limit(fit, flux, sigma=1, method="profile").value, np.inf)
    except (ValueError, FitError) as refusal:
        return Ends(np.nan, np.inf, (f"there is no lower end: {refusal}",))


@np.errstate(all="ignore")
def ends_along(energy: Array, flux: Array, linear: Array, ends_at: Callable[[int], Ends]) -> Ends:
    """Return the ends at all energies, from as few of them as interpolation allows.

    What is interpolated is ln(end / flux), in units of any ``linear`` relative error.
    """
    order = np.argsort(energy)
    place = np.log(energy) if np.all(energy > 0) else energy
    has_errors = np.all(linear > 0) and np.all(flux > 0) and np.median(linear / flux) < _WEAK
    origin = np.log(flux) if has_errors else np.zeros(len(flux))
    unit = linear / flux if has_errors else np.ones(len(flux))
    narrowest = _NARROWEST * np.ptp(place) if len(place) else 0.0
    ends = np.full((len(energy), 2), np.nan)
    notes: dict[str, None] = {}

    def find(k: int) -> None:
        found = ends_at(k)
        ends[k] = found.lower, found.upper
        notes.update(dict.fromkeys(found.notes))

    def between(first: int, last: int, inner: Any) -> Array:
        low, high = ((np.log(ends[k]) - origin[k]) / unit[k] for k in (first, last))
        share = ((place[inner] - place[first]) / (place[last] - place[first]))[:, None]
        line = np.where(low == high, low, low + share * (high - low))
        return np.asarray(np.exp(origin[inner, None] + unit[inner, None] * line))

    def fill(a: int, b: int) -> None:
        """Fill in the ends between two ranks of the energy, at which they are known."""
        if b - a < 2:
            return
        middle = (a + b) // 2
        k = order[middle]
        (guess,) = between(order[a], order[b], [k])
        find(k)
        slack = _INTERPOLATION_ERROR * np.abs(ends[k] - flux[k])
        is_close = (np.abs(guess - ends[k]) <= slack) | (guess == ends[k])
        is_refused = np.isnan(ends[order[[a, middle, b]]]).sum() > 2  # each refusal takes seconds
        for first, last in ((a, middle), (middle, b)):
            inner = order[first + 1 : last]
            is_narrow = has_errors and place[order[last]] - place[order[first]] < narrowest
            if is_close.all() or is_refused or is_narrow:
                ends[inner] = between(order[first], order[last], inner)
            else:
                fill(first, last)

    ranks = np.unique(np.linspace(0, len(energy) - 1, _FIRST_PARTS + 1).astype(int))
    for rank in ranks if len(energy) else ():
        find(int(order[rank]))
    for a, b in pairwise(ranks):
        fill(a, b)
    return Ends(ends[:, 0], ends[:, 1], tuple(notes)[:1])


@np.errstate(all="ignore")
def symmetric_error(flux: Any, linear: Any, ends: Ends) -> tuple[Array, tuple[str, ...]]:
    """Return the linear error where it describes the interval and NaN elsewhere, with notes."""
    distances = np.array([flux - ends.lower, ends.upper - flux])
    is_sound = np.all(np.abs(distances - linear) <= _LOPSIDED * linear, axis=0)
    if is_sound.all():
        return np.asarray(linear), ends.notes
    where = f" at {np.sum(~is_sound)} energies" if np.size(flux) > 1 else ""
    note = f"error is NaN{where}, as the interval is far from symmetric; use lower and upper"
    return np.where(is_sound, linear, np.nan), (*ends.notes, note)
