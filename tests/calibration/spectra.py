"""Simulated spectra of a power law, whose expected counts do not come from the library."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

import gammalike as gl

INDEX = 2.3
LOW = 0.3
HIGH = 30.0
EXPOSURE = 1e13
MODEL = gl.spectra.power_law


def integrals(edges, index):
    """Return the integral of E^-index over each bin."""
    return np.diff(edges ** (1 - index)) / (1 - index)


@dataclass(frozen=True)
class Source:
    """Total signal and ON background counts, and how they are observed.

    Each alpha is one run, and None stands for a known background. ``resolution`` is in ln E.
    The errors are relative, and the matching measurement is drawn anew for each experiment.
    ``bin_error`` is that of a Gaussian measurement of each bin's background.
    """

    signal: float
    background: float
    alphas: tuple = (None,)
    bins: int = 12
    background_index: float = 2.7
    resolution: float = 0.0
    efficiency_error: float = 0.0
    background_error: float = 0.0
    bin_error: float = 0.0

    @cached_property
    def edges(self):
        return np.geomspace(LOW, HIGH, self.bins + 1)

    @cached_property
    def _folding(self):
        """The response of one run, and its counts per unit amplitude."""
        exposure = EXPOSURE / len(self.alphas)
        if not self.resolution:
            return gl.Response(self.edges, exposure), exposure * integrals(self.edges, INDEX)
        true = np.geomspace(LOW / 3, HIGH * 3, 61)
        centres = np.sqrt(true[1:] * true[:-1])
        migration = np.diff(stats.norm.cdf(np.log(self.edges / centres[:, None]) / self.resolution))
        exposures = exposure / (1 + (LOW / centres) ** 3)
        response = gl.Response(self.edges, exposures, true_edges=true, migration=migration)
        return response, (exposures * integrals(true, INDEX)) @ migration

    @cached_property
    def amplitude(self):
        return self.signal * self.one_count

    @cached_property
    def one_count(self):
        """The amplitude that gives one count in all."""
        return 1 / (len(self.alphas) * self._folding[1].sum())

    def flux(self, energy):
        return self.amplitude * energy**-INDEX

    def observe(self, rng, signal=None):
        """Return the cost of one experiment."""
        amplitude = self.amplitude if signal is None else signal * self.one_count
        response, per_amplitude = self._folding
        shape = integrals(self.edges, self.background_index)
        background = self.background / len(self.alphas) * shape / shape.sum()
        nuisances = self._nuisances(rng)
        runs = []
        for alpha in self.alphas:
            n_on = rng.poisson(amplitude * per_amplitude + background)
            if self.bin_error:
                error = self.bin_error * background
                measured = rng.normal(background, error)
                runs.append(gl.PGStat(n_on, measured, error, response, MODEL, **nuisances))
            elif alpha is None:
                runs.append(gl.CStat(n_on, response, MODEL, background=background, **nuisances))
            else:
                n_off = rng.poisson(background / alpha)
                runs.append(gl.OnOff(n_on, n_off, alpha, response, MODEL, **nuisances))
        return sum(runs[1:], runs[0])

    def _nuisances(self, rng):
        nuisances = {}
        if error := self.efficiency_error:
            nuisances["efficiency"] = gl.LogNormal(rng.lognormal(0, error), error)
        if error := self.background_error:
            nuisances["background_scale"] = gl.Normal(rng.normal(1, error), error)
        return nuisances

    def fit_amplitude(self, rng, signals=None):
        """Fit one experiment, or one for each of some signals."""
        options = {
            "start": {"amplitude": (self.signal + 1) * self.one_count},
            "fixed": {"index": INDEX},
        }
        if signals is None:
            return gl.fit(self.observe(rng), **options)
        return gl.fit_each([self.observe(rng, signal) for signal in signals], **options)

    def fit_both(self, rng, size=None):
        start = {"amplitude": (self.signal + 1) * self.one_count, "index": 2}
        options = {"start": start, "limits": {"index": (0, 6)}}
        if size is None:
            return gl.fit(self.observe(rng), **options)
        return gl.fit_each([self.observe(rng) for _ in range(size)], **options)
