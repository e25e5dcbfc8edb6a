"""A flux integrated over bins, with a shape that does not change integrated only once in a fit.

A fit first calls the model at a generic point. If that integral is hard, as for a table, it is
kept as a sample. A later call that merely scales the sample needs the model at a few points only.
"""

from __future__ import annotations

import numpy as np

from gammalike.instrument.nuisances import Flux
from gammalike.numerics.arrays import Args, Array
from gammalike.numerics.cells import Cells
from gammalike.numerics.quadrature import Sample, bin_integrator, current_survey

_WITNESSES = 48  # points at which a call is compared with the sample
_PROPORTIONAL = 1e-11  # the rounding of a model, even of one that goes through exp and log
_FAINTEST = 1e-30  # of a model's peak; a fainter value may underflow at a small amplitude


class Integrals:
    """The weighted integrals of a flux over bins."""

    def __init__(self, flux: Flux, low: Array, high: Array, weight: Array) -> None:
        smooth = flux.model.is_smooth
        self._integrator = bin_integrator(low, high, weight, smooth=smooth, places=flux.places)
        self._flux = flux
        self.nodes = self._integrator.cells.nodes[0]

    def __call__(self, args: Args) -> Array:
        """Return the integrals, with a row for each row of the arguments."""
        flux = self._flux
        survey = current_survey()
        sample = survey.samples.get(self._integrator) if survey else None
        if sample and (scaled := self._scaled(sample, args)) is not None:
            return scaled
        if np.ndarray in map(type, args):
            return self._integrator.batch(flux, args, flux.scale(args))
        if survey and survey.takes_samples and not sample and not flux.model.is_smooth:
            integrals, centres = self._integrator.with_centres(flux, args, flux.scale(args))
            if len(centres) > len(self._integrator.cells):
                survey.samples[self._integrator] = self._sample(args, integrals, centres)
            return integrals
        return self._integrator(flux, args, flux.scale(args))

    def grid(self, args: Args) -> Cells:
        """Return cells on which the rule resolves the flux."""
        return self._integrator.grid(self._flux, args, self._flux.scale(args))

    def _sample(self, args: Args, integrals: Array, centres: Array) -> Sample:
        values = self._flux(np.concatenate([self.nodes, centres]), args)
        at_nodes, at_centres = np.split(np.array(values), [len(self.nodes)])
        bright = np.flatnonzero(np.abs(at_centres) > _FAINTEST * np.abs(at_centres).max())
        chosen = bright[:: bright.size // _WITNESSES + 1]
        at_nodes = np.where(at_nodes == 0, np.nan, at_nodes)
        return Sample(self._own(args), integrals, at_nodes, centres[chosen], at_centres[chosen])

    def _own(self, args: Args) -> Args:
        """Return the arguments on which the flux depends."""
        return [*args[: self._flux.size], self._flux.scale(args)]

    def _scaled(self, sample: Sample, args: Args) -> Array | None:
        """Return the integrals, if at most one argument differs and that scales the sample."""
        pairs = zip(self._own(args), sample.args, strict=True)
        differing = sum(type(value) is np.ndarray or value != known for value, known in pairs)
        if differing > 1 or not sample.witnesses.size:
            return None
        ratios = self._flux(sample.witnesses, args) / sample.at_witnesses
        factor = ratios[..., :1]
        is_uniform = np.all(np.abs(ratios - factor) <= _PROPORTIONAL * np.abs(factor))
        # An argument that changes no witness may still move a line between them.
        is_seen = not differing or np.any(factor != 1)
        return np.asarray(factor * sample.integrals) if is_uniform and is_seen else None
