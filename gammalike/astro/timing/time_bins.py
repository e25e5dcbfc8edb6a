"""The spectrum of each time bin as a run, with what the fit assumed of it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gammalike.astro.runs import FACTORS, Run, Setting, is_run, terms_of
from gammalike.astro.spectrum import Spectrum, within
from gammalike.cost.counts import Counts
from gammalike.cost.profiled import Profiled
from gammalike.fitting.result import Fit
from gammalike.inference.decorrelation import Placed
from gammalike.numerics.arrays import Array, Mask
from gammalike.numerics.matrices import are_equal
from gammalike.stats.kernels import TINY

_KNOWN_ALPHA = 1e-6  # OFF counts at this alpha give a background that is as good as known


class TimeBin(NamedTuple):
    """A run, and those of its `FACTORS` whose measurement not all time bins share."""

    run: Run
    own: list[str]


class _Term(NamedTuple):
    cost: Any
    setting: Setting


def time_bins(
    spectra: dict[int, Spectrum], channels: dict[int, Mask], fit: Fit, part: Placed, x: Array
) -> dict[int, TimeBin]:
    """Return a bin for each of some spectra, given the channels to use of all, by their index."""
    objective = fit.objective
    if any(
        cost.has_background_model for cost, _ in terms_of(objective) if isinstance(cost, Counts)
    ):
        raise ValueError("the fit's background has parameters; fit each time bin with fit_each")
    if any(spectrum.error is not None for spectrum in spectra.values()):
        raise ValueError("spectra must hold counts; fit net spectra with fit_each")
    terms = [
        _Term(cost, Setting.of(cost, at, objective, x))
        for cost, at in terms_of(objective)
        if is_run(cost)
    ] or [_Term(None, Setting(part, dict.fromkeys(FACTORS, 1.0), {}))]
    # The order of the fit's runs tells apart those of equal data.
    is_in_order = len(terms) == len(channels)
    is_in_order = is_in_order and all(_holds(terms[k].cost, s) for k, s in spectra.items())
    chosen = [terms[k] if is_in_order else _term_of(s, k, terms) for k, s in spectra.items()]
    uses = Counter(m for term in chosen for m in set(term.setting.measured.values()))
    is_mixed = len({_kind(spectrum) for spectrum in spectra.values()}) > 1
    span = _span([term.cost for term in terms if isinstance(term.cost, Counts)])
    bins = {}
    for (k, spectrum), (fitted, setting) in zip(spectra.items(), chosen, strict=True):
        spectrum.response.as_flux(part[0])  # refuses an exposure that the model does not suit
        # A fit of a constant source has pulled these, to absorb any variation.
        own = {key: float(m.value) for key, m in setting.measured.items() if uses[m] < len(chosen)}
        setting = replace(setting, values=setting.values | own)
        good = channels[k] & ~_left_out(spectrum, fitted, span)
        if not good.any():
            continue
        spectrum = replace(_as_on_off(spectrum) if is_mixed else spectrum, good=good)
        cost = spectrum.cost(_unused)
        if isinstance(cost, Profiled) and isinstance(fitted, Profiled) and fitted.min_off != "auto":
            cost = cost.changed(min_off=fitted.min_off)
        bins[k] = TimeBin(Run(cost, setting, part, objective, x), list(own))
    return bins


def _span(costs: list[Counts]) -> tuple[float, float]:
    """Return the lowest and the highest energy that any of some runs uses."""
    ends = [cost.x.edges[[cost.bins.kept()[0], cost.bins.kept()[-1] + 1]] for cost in costs]
    return float(np.min(ends, initial=np.inf)), float(np.max(ends, initial=0.0))


def _left_out(spectrum: Spectrum, cost: Any, span: tuple[float, float]) -> Any:
    """Return the channels within a fit's span that it left out of this spectrum's own run."""
    if not _has_counts(cost, spectrum) or cost.mask is None:
        return np.False_
    return within(spectrum.response.edges, *span) & ~cost.mask


def label(spectrum: Spectrum, k: int) -> str:
    """Name a spectrum."""
    return f"spectrum {k} ({spectrum.name})" if spectrum.name else f"spectrum {k}"


def _unused(energy: Array, amplitude: float) -> Array:
    return amplitude + 0 * energy


def _kind(spectrum: Spectrum) -> tuple[bool, bool]:
    return spectrum.n_off is None, spectrum.background_error is None


def _as_on_off(spectrum: Spectrum) -> Spectrum:
    """Return a modelled background as OFF counts of the same mean and variance."""
    if spectrum.n_off is not None:
        return spectrum
    none = np.zeros_like(spectrum.n_on)
    background = none if spectrum.background is None else spectrum.background
    error = none if spectrum.background_error is None else spectrum.background_error
    # An estimate within its error of 0 is less than one OFF count, whose variance then holds.
    alpha = np.maximum(error**2 / (np.maximum(background, error) + TINY), _KNOWN_ALPHA)
    n_off = np.maximum(background, 0.0) / alpha
    return replace(spectrum, n_off=n_off, alpha=alpha, background=None, background_error=None)


def _term_of(spectrum: Spectrum, k: int, terms: list[_Term]) -> _Term:
    """Return the term that holds a spectrum, or else any one if all are alike."""
    same_counts = [term for term in terms if _has_counts(term.cost, spectrum)]
    own = [term for term in same_counts if _has_background(term.cost, spectrum)]
    if same_counts and not own and spectrum.n_off is None:
        raise ValueError(
            f"the fit gave {label(spectrum, k)} another background; put that in the Spectrum"
        )
    if len({term.setting.key for term in own or terms}) > 1:
        raise ValueError(
            "the fit's runs differ in their model, efficiency, energy_scale or background_scale, "
            f"and {label(spectrum, k)} has the data of {'several' if own else 'none'} of them"
        )
    return (own or terms)[0]


def _holds(cost: Any, spectrum: Spectrum) -> bool:
    return _has_counts(cost, spectrum) and _has_background(cost, spectrum)


def _has_counts(cost: Any, spectrum: Spectrum) -> bool:
    """Whether a cost has the spectrum's response and ON counts."""
    if not isinstance(cost, Counts):
        return False
    counts, *_ = cost.columns().values()
    return _agree(counts, spectrum.n_on, cost) and all(
        are_equal(getattr(cost.x, name), getattr(spectrum.response, name))
        for name in ("edges", "true_edges", "exposure", "migration")
    )


def _has_background(cost: Counts, spectrum: Spectrum) -> bool:
    """Whether a cost holds the same measured background as a spectrum."""
    background = np.zeros_like(spectrum.n_on)
    if spectrum.n_off is not None and spectrum.alpha is not None:
        background = spectrum.alpha * spectrum.n_off
    elif spectrum.background is not None:
        background = spectrum.background
    return _agree(cost.measured_background()[0], background, cost)


def _agree(column: Array, other: Array, cost: Counts) -> bool:
    """Compare the channels that a cost uses."""
    used = slice(None) if cost.mask is None else cost.mask
    return column.shape == other.shape and np.array_equal(column[used], other[used])
