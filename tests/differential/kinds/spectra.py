"""Spectra through a response, with a known background or OFF counts."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from scipy.special import ndtr

import gammalike as gl
from tests.differential.kinds.spectral_likelihood import (
    AMPLITUDES,
    INDICES,
    LINE_WIDTH,
    POSITIVE,
    SpectralLikelihood,
)
from tests.differential.problem import Problem, log_uniform
from tests.differential.rewriting import ORDER, PLAIN, REFERENCE, REUSE, SCALE, SINGLE, TERMS, UNIT

NonNegative = Annotated[float, 0:]

# From a source that is not detected to one whose errors are below 1 %.
SIGNAL_COUNTS = (5, 20_000)
# The largest factor between the start of an amplitude and its true value.
START_FACTOR = 30
TRUE_BINS = 40


def power_law_and_line(energy, amplitude: NonNegative, index, line: NonNegative, mean):
    continuum = gl.spectra.power_law(energy, amplitude, index)
    return continuum + gl.spectra.gaussian_line(energy, line, mean, LINE_WIDTH * mean)


# Each kind of spectrum has a model and a natural null hypothesis.
MODELS = {
    "power law": (gl.spectra.power_law, {"index": 2.0}),
    "log-parabola": (gl.spectra.log_parabola, {"beta": 0.0}),
    "cutoff": (gl.spectra.cutoff_power_law, {"lambda_": 0.0}),
    "break": (gl.spectra.broken_power_law, {"index1": 2.0}),
    "power law and line": (power_law_and_line, {"line": 0.0}),
    "line": (gl.spectra.gaussian_line, {"amplitude": 0.0}),
}


@dataclass(frozen=True)
class Instrument:
    edges: np.ndarray
    true_edges: np.ndarray
    exposure: np.ndarray
    migration: np.ndarray | None

    def response(self, unit=1):
        edges = unit * self.edges
        if self.migration is None:
            return gl.Response(edges, self.exposure)
        return gl.Response(
            edges, self.exposure, true_edges=unit * self.true_edges, migration=self.migration
        )


@dataclass(frozen=True)
class Counts:
    """ON counts, with either a known background, or OFF counts and alpha."""

    n_on: np.ndarray
    background: np.ndarray | None = None
    n_off: np.ndarray | None = None
    alpha: float | None = None


@dataclass(frozen=True)
class Nuisance:
    """A factor that was measured as 1."""

    sigma: float
    is_log_normal: bool

    def measurement(self):
        law = gl.LogNormal if self.is_log_normal else gl.Normal
        return law(1.0, self.sigma)


@dataclass(frozen=True, repr=False, kw_only=True)
class Spectrum(Problem):
    amplitudes: ClassVar = AMPLITUDES
    positions: ClassVar = ("mean", "e_break")

    signal_counts: float
    instrument: Instrument
    counts: Counts

    @property
    def powers(self):
        return {"sigma": 1, "lambda_": -1, "amplitude": 0 if self.kind == "line" else -1}

    @property
    def rewritings(self):
        # Limits on alpha would mean something else at another reference energy.
        has_reference = self.kind not in ("break", "line") and "alpha" not in self.limits
        return (UNIT, SCALE, ORDER, TERMS, SINGLE, REUSE, *([REFERENCE] if has_reference else []))

    @property
    def is_built_in(self):
        """Whether the model is handed over as it is, with the limits of its signature."""
        return self.rewriting.way in (PLAIN, TERMS)

    @property
    def cost(self):
        model, _ = MODELS[self.kind]
        if not self.is_built_in:
            model = self.rewriting.model(model, self.model_names, is_density=True)
        response = self.instrument.response(self.rewriting.unit)
        counts = self.counts
        options = {name: nuisance.measurement() for name, nuisance in self.nuisances.items()}

        def masked_cost(mask):
            if counts.n_off is None:
                known = counts.background
                return gl.CStat(
                    counts.n_on, response, model, background=known, mask=mask, **options
                )
            data = counts.n_on, counts.n_off, counts.alpha
            return gl.OnOff(*data, response, model, min_off=0, mask=mask, **options)

        return self.rewriting.terms(masked_cost, counts.n_on.size)

    def given_limits(self):
        return self.limits if self.is_built_in else super().given_limits()

    def likelihood(self):
        return SpectralLikelihood(self)

    def describe_data(self):
        edges = self.instrument.edges
        cost = "CStat" if self.counts.n_off is None else "OnOff"
        migration = "no migration" if self.instrument.migration is None else "migration"
        return (
            f"{cost}, {self.signal_counts:.0f} signal counts, {edges.size - 1} bins, "
            f"{edges[0]:.3g} to {edges[-1]:.3g} TeV, {migration}"
        )


def draw(rng, kind):
    model, null = MODELS[kind]
    instrument = draw_instrument(rng)
    response = instrument.response()
    signal_counts = log_uniform(rng, *SIGNAL_COUNTS)
    shape = draw_shape(rng, kind, instrument.edges)
    truth = draw_amplitudes(rng, kind, shape, response, signal_counts) | shape
    signal = response.fold(model, *truth.values())

    nuisances = draw_nuisances(rng)
    truth |= {name: rng.lognormal(0, nuisance.sigma) for name, nuisance in nuisances.items()}
    counts = draw_counts(rng, instrument.edges, signal, truth)

    fixed = draw_fixed(rng, truth)
    free = [name for name in truth if name not in fixed]
    limits = draw_limits(rng, free, truth, instrument.edges)
    start = {
        name: draw_start(rng, name, truth[name], limits, instrument.edges)
        for name in free
        if name not in nuisances
    }
    return Spectrum(
        kind=kind,
        signal_counts=signal_counts,
        instrument=instrument,
        counts=counts,
        nuisances=nuisances,
        truth=truth,
        start=start,
        limits=limits,
        fixed=fixed,
        null=dict(null),
        positive=tuple(name for name in truth if name in POSITIVE),
    )


def centres(edges):
    return np.sqrt(edges[1:] * edges[:-1])


def draw_instrument(rng):
    low = log_uniform(rng, 0.05, 3)
    high = low * log_uniform(rng, 10, 300)
    bins = rng.integers(8, 40, endpoint=True)
    edges = np.geomspace(low, high, bins + 1)
    true_edges = edges
    migration = None
    if rng.random() < 0.5:
        true_edges = np.geomspace(low / 2, high * 2, TRUE_BINS + 1)
        resolution = rng.uniform(0.08, 0.3)
        migration = np.diff(ndtr(np.log(edges / centres(true_edges)[:, None]) / resolution))
    threshold = 1 / (1 + (low / centres(true_edges)) ** 3)
    exposure = log_uniform(rng, 1e12, 1e15) * threshold
    return Instrument(edges, true_edges, exposure, migration)


def draw_shape(rng, kind, edges):
    """The true shape parameters, in the order of the model's signature."""
    index = rng.uniform(1.5, 3.2)
    # A cutoff, break or line lies well within the data's range.
    feature = float(edges[0] * (edges[-1] / edges[0]) ** rng.uniform(0.2, 0.75))
    shapes = {
        "power law": {"index": index},
        "log-parabola": {"alpha": index, "beta": rng.uniform(0, 0.4)},
        "cutoff": {"index": index - 0.3, "lambda_": 1 / feature},
        "break": {"index1": index - 0.3, "index2": index + rng.uniform(0, 1.5), "e_break": feature},
        "power law and line": {"index": index, "mean": feature},
        "line": {"mean": feature, "sigma": feature * rng.uniform(0.03, 0.2)},
    }
    return shapes[kind]


def draw_amplitudes(rng, kind, shape, response, signal_counts):
    """The true amplitudes, which give so many signal counts."""
    model, _ = MODELS[kind]
    if kind != "power law and line":
        return {"amplitude": signal_counts / response.fold(model, 1, *shape.values()).sum()}
    line_counts = signal_counts * log_uniform(rng, 0.02, 0.6)
    per_amplitude = response.fold(model, 1, shape["index"], 0, shape["mean"]).sum()
    per_line = response.fold(model, 0, shape["index"], 1, shape["mean"]).sum()
    return {
        "amplitude": (signal_counts - line_counts) / per_amplitude,
        "index": shape["index"],  # stands between the amplitudes in the signature
        "line": line_counts / per_line,
    }


def draw_nuisances(rng):
    nuisances = {}
    if rng.random() < 0.3:
        nuisances["efficiency"] = Nuisance(round(rng.uniform(0.05, 0.3), 3), rng.random() < 0.5)
    if rng.random() < 0.25:
        sigma = round(rng.uniform(0.02, 0.15), 3)
        nuisances["background_scale"] = Nuisance(sigma, rng.random() < 0.5)
    return nuisances


def draw_counts(rng, edges, signal, truth):
    spectrum = centres(edges) ** -rng.uniform(1.2, 2)
    total = signal.sum() * log_uniform(rng, 0.05, 10)
    background = total * spectrum / spectrum.sum()
    expected = truth.get("efficiency", 1) * signal + truth.get("background_scale", 1) * background
    n_on = rng.poisson(expected)
    if rng.random() < 0.5:
        return Counts(n_on, background=background)
    alpha = log_uniform(rng, 0.05, 1)
    return Counts(n_on, n_off=rng.poisson(background / alpha), alpha=alpha)


def draw_fixed(rng, truth):
    if "sigma" in truth and rng.random() < 0.6:
        return {"sigma": truth["sigma"]}
    if "mean" in truth and rng.random() < 0.25:
        return {"mean": truth["mean"]}
    return {}


def draw_limits(rng, free, truth, edges):
    low = float(edges[0])
    high = float(edges[-1])
    limits = {}
    if rng.random() < 0.3:
        limits |= dict.fromkeys(INDICES, (0.0, 6.0))
        limits["beta"] = (0.0, 2.0) if rng.random() < 0.5 else (-1.0, 2.0)
        limits["lambda_"] = (0.0, 3 / low)
        limits["e_break"] = (low, high)
    if rng.random() < 0.5:
        limits["mean"] = (low, high)
    if "sigma" in truth and rng.random() < 0.5:
        limits["sigma"] = (truth["sigma"] / 5, truth["sigma"] * 5)
    return {name: limits[name] for name in free if name in limits}


def draw_start(rng, name, true, limits, edges):
    if name in AMPLITUDES:
        start = true * log_uniform(rng, 1 / START_FACTOR, START_FACTOR)
    elif name in INDICES:
        start = true + rng.uniform(-1, 1)
    elif name in ("beta", "lambda_"):
        start = 0 if rng.random() < 0.3 else true * log_uniform(rng, 1 / 3, 3)
    elif name == "e_break":
        start = np.clip(true * log_uniform(rng, 1 / 3, 3), edges[1], edges[-2])
    elif name == "mean":
        start = true * log_uniform(rng, 1 / 1.4, 1.4)
    else:
        start = true * log_uniform(rng, 1 / 2, 2)
    return float(np.clip(start, *limits.get(name, (-np.inf, np.inf))))
