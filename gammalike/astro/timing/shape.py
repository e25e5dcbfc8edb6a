"""The spectrum that a light curve scales, and its flux."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gammalike.astro.runs import Run, is_run, runs_of, terms_of
from gammalike.astro.spectral.shapes import is_shapeless
from gammalike.fitting.result import Fit
from gammalike.inference.decorrelation import Placed, model_and_positions
from gammalike.inputs.model import Function
from gammalike.instrument.domain import Domain
from gammalike.numerics.arrays import Array, moved
from gammalike.numerics.quadrature import IntegrationError

_USUAL_FLUX = 1e-12  # in 1 / (cm2 s), from which the fits of an undetected source start


class Shape(NamedTuple):
    """A spectrum at the parameters ``x``, times a ``factor`` that gives it a positive ``flux``."""

    part: Placed
    x: Array
    factor: float
    flux: float
    is_assumed: bool = False
    """Whether a power law of index 2 stands in for it."""

    def counts(self, run: Run) -> Array:
        """Return its counts in the channels that a run uses."""
        return self.factor * (run.power_law(2.0) if self.is_assumed else run.signal)[run.used]

    @property
    def notes(self) -> list[str]:
        """What was assumed."""
        return ["the source is too faint to show its shape; index 2 is assumed"] * self.is_assumed


def shape_of(fit: Fit, model: Function | None, ends: Array, x: Array) -> Shape:
    """Return a model at ``x``, by default the cost's own, with its flux between two energies."""
    part = _part(fit, model)
    function, positions = part

    def integral(x: Array) -> float:
        try:
            return float(Domain(ends[None], np.empty(0)).integral(function, x[positions].tolist()))
        except IntegrationError:
            return np.inf

    if integral(x) == 0:  # without a signal there is still the shape that was assumed
        is_off = [i for i in positions if x[i] == fit.objective.roles[i].off]
        x = moved(x, is_off, fit.generic.x[is_off])
    if is_shapeless(fit, positions) and ends[0] > 0:
        return Shape(part, x, _USUAL_FLUX / (1 / ends[0] - 1 / ends[1]), _USUAL_FLUX, True)
    flux = integral(x)
    if not 0 < abs(flux) < np.inf:
        raise ValueError(f"the fitted spectrum's integral over energy_range is {flux}")
    return Shape(part, x, np.sign(flux), abs(flux))


def _part(fit: Fit, model: Function | None) -> Placed:
    """Return the spectrum; of runs that differ in their amplitudes alone, that of the brightest."""
    if model is None and all(is_run(cost) for cost, _ in terms_of(fit.objective)):
        runs, _ = runs_of(fit.objective, fit.point.x, None)
        return max(runs, key=lambda run: run.flux(runs[0].centres).sum()).part
    return model_and_positions(fit, model)
