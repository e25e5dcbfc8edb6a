"""What a fit assumed of a spectrum: the instrument's factors, and the model of all its signal."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gammalike.astro.spectrum import Spectrum
from gammalike.cost.counts import Counts
from gammalike.cost.unbinned_onoff import UnbinnedOnOff
from gammalike.fitting.result import Fit
from gammalike.fitting.steps import guessed
from gammalike.inference.decorrelation import Placed, own_model
from gammalike.instrument.bins import Bins
from gammalike.instrument.folding import folding
from gammalike.instrument.nuisances import Factor, Flux
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Array, moved

_ROUNDING = 1e-4  # the integration's error, as a share of the counts
_SAME_CHANGE = 1e-2  # a difference of two integrals is less precise than they are


@dataclass(frozen=True, eq=False)
class Conditions:
    """The fitted factors of one run, with its cost and its model. By default there is no run."""

    cost: Any = None
    whole: Placed | None = None
    efficiency: float = 1.0
    background_scale: float = 1.0
    energy_scale: float = 1.0

    @property
    def factors(self) -> dict[str, float]:
        """The factors by name."""
        names = "efficiency", "background_scale", "energy_scale"
        return {name: getattr(self, name) for name in names}

    @property
    def key(self) -> Hashable:
        """Equal for runs that are alike but for their data."""
        return self.whole and _key(self.whole), *self.factors.values()

    def counts(self, response: Response, spectrum: Placed, x: Array) -> Array:
        """Return the counts of a model in each channel, for all parameters of the fit."""
        model, positions = spectrum
        flux = Flux(response.as_flux(model), len(positions), Factor(self.energy_scale))
        folded = folding(flux, response, Bins((len(response.edges) - 1,)))
        return self.efficiency * folded.counts(x[positions].tolist())

    def rest(self, response: Response, part: Placed, fit: Fit, shape: Array) -> Array:
        """Return the counts that the run's model adds to a part of it, whose counts go as shape."""
        if self.whole is None or _key(self.whole) == _key(part):
            return np.zeros_like(shape)
        whole = self.counts(response, self.whole, fit.point.x)
        if self._adds(response, self.whole, part, fit):
            rest = whole - self.counts(response, part, fit.point.x)
            return np.where(np.abs(rest) > _ROUNDING * np.abs(whole), rest, 0.0)
        if _are_close(whole * shape.sum(), shape * whole.sum(), _ROUNDING):
            return np.zeros_like(shape)
        raise ValueError(
            "model is neither a component that is added in the fit's model, nor has it the same "
            "shape, so its counts are not known; include any factor such as absorption"
        )

    def _adds(self, response: Response, whole: Placed, part: Placed, fit: Fit) -> bool:
        """Whether a parameter of the part, such as its amplitude, changes the whole by as much."""
        x = fit.point.x
        steps = guessed(x, fit.point.steps)

        def change(spectrum: Placed, i: int) -> Array:
            after = self.counts(response, spectrum, moved(x, i, x[i] + steps[i]))
            return after - self.counts(response, spectrum, x)

        changes = ((change(part, i), change(whole, i)) for i in part[1])
        return any(own.any() and _are_close(total, own, _SAME_CHANGE) for own, total in changes)


def runs_in(fit: Fit) -> list[Conditions]:
    """Return the conditions of each term that folds a flux through a response."""
    runs = []
    for cost, own in fit.objective.split(np.arange(len(fit.parameters), dtype=float)):
        is_binned = isinstance(cost, Counts) and isinstance(cost.x, Response)
        if is_binned or isinstance(cost, UnbinnedOnOff):
            at = [int(i) for i in own]
            factors = cost.factor_values(fit.point.x[at].tolist())
            runs.append(Conditions(cost, own_model(cost, at, fit.objective), **factors))
    return runs


def conditions_of(spectrum: Spectrum, label: str, runs: list[Conditions]) -> Conditions:
    """Return the conditions of the run that holds a spectrum, or else those that all share."""
    if not runs:
        return Conditions()
    same_counts = [run for run in runs if has_counts(run.cost, spectrum)]
    own = [run for run in same_counts if has_background(run.cost, spectrum)]
    if same_counts and not own and spectrum.n_off is None:
        raise ValueError(f"the fit gave {label} another background; put that in the Spectrum")
    if len({run.key for run in own or runs}) > 1:
        raise ValueError(
            "the fit's runs differ in their model, efficiency, energy_scale or background_scale, "
            f"and {label} has the data of {'several' if own else 'none'} of them"
        )
    return (own or runs)[0]


def has_counts(cost: Any, spectrum: Spectrum) -> bool:
    """Whether a cost has the spectrum's response and ON counts."""
    if not isinstance(cost, Counts):
        return False
    counts, *_ = cost.columns().values()
    return _agree(counts, spectrum.n_on, cost) and all(
        np.array_equal(getattr(cost.x, name), getattr(spectrum.response, name))
        for name in ("edges", "true_edges", "exposure", "migration")
    )


def has_background(cost: Counts, spectrum: Spectrum) -> bool:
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


def _key(spectrum: Placed) -> Hashable:
    model, positions = spectrum
    return model.key, *positions


def _are_close(counts: Array, others: Array, share: float) -> bool:
    return bool(np.abs(counts - others).sum() <= share * np.abs(others).sum())
