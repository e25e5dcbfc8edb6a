"""Lists of events: a peak of free width on a falling background."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from iminuit.cost import ExtendedUnbinnedNLL
from scipy.special import exprel, ndtr

import gammalike as gl
from tests.differential.likelihood import (
    ABSENT_COUNTS,
    TINY,
    Likelihood,
    draw_evenly,
    draw_logarithms,
)
from tests.differential.problem import Problem, clipped, log_uniform, within_factor
from tests.differential.rewriting import ORDER, ORIGIN, REUSE, SCALE, SINGLE, UNIT

END = 2.0
ROOT_TWO_PI = (2 * np.pi) ** 0.5
# A peak is a spike with fewer events within two widths, and regular from the second number on.
SPIKE_EVENTS = 7
REGULAR_EVENTS = 15


def density(x, signal, background, mean, width, rate):
    peak = signal / (ROOT_TWO_PI * width) * np.exp(-0.5 * ((x - mean) / width) ** 2)
    return peak + background / (END * exprel(-rate * END)) * np.exp(-rate * x)


def integral(signal, background, mean, width, rate):
    return (
        signal * (ndtr(np.divide(END - mean, width)) - ndtr(np.divide(-mean, width))) + background
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class Peak(Problem):
    rewritings: ClassVar = (ORIGIN, UNIT, SCALE, ORDER, SINGLE, REUSE)
    amplitudes: ClassVar = ("signal", "background")
    positions: ClassVar = ("mean",)
    powers: ClassVar = {"width": 1, "rate": -1}

    events: np.ndarray
    has_integral: bool

    @property
    def domain(self):
        return tuple(self.rewriting.axis([0, END]))

    @property
    def cost(self):
        rewriting = self.rewriting
        names = self.model_names
        events = rewriting.axis(self.events)
        model = rewriting.model(density, names, is_density=True)
        total = rewriting.integral(integral, names)
        if self.kind == "peak":
            known = total if self.has_integral else None
            return gl.Unbinned(events, model, self.domain, integral=known)
        return ExtendedUnbinnedNLL(
            events, lambda x, *p: (total(*p), model(x, *p)), name=rewriting.order or names
        )

    @property
    def cost_offset(self):
        return 2 * self.events.size * np.log(self.rewriting.unit)

    def fit_options(self):
        return {} if self.kind == "peak" else {"domain": self.domain}

    def likelihood(self):
        return PeakLikelihood(self)

    def describe_data(self):
        return f"{self.events.size} events, {'with' if self.has_integral else 'no'} integral"


class PeakLikelihood(Likelihood):
    starts = 120
    has_poles = True

    def __init__(self, problem):
        super().__init__(problem)
        self.events = problem.events
        self.plausible = {"mean": (0, END), "width": (END / 1000, END / 4), "rate": (-5, 10)}
        self.scales = {"signal": self.events.size**0.5, "background": self.events.size**0.5}
        self.logarithmic = ("width",)
        self.signals = ("signal",)
        self.components = [("signal", "mean", "width")]

    def __call__(self, points):
        pieces = self.pieces(points)
        return 2 * (pieces[:, 0] - pieces[:, 1:].sum(axis=1))

    @np.errstate(all="ignore")
    def pieces(self, points):
        """The expected number of events, and then the logarithm of the density at each."""
        p = self.columns(points)
        logs = np.log(np.fmax(density(self.events, **p), TINY))
        pieces = np.hstack([integral(**p), logs])
        is_void = ~np.isfinite(pieces).all(axis=1) | (logs.min(axis=1) <= np.log(TINY))
        pieces[is_void] = 0
        pieces[is_void, 0] = 1e30
        return pieces

    def slopes(self, pieces, jacobian):
        scores = jacobian[:, :, 1:]
        return jacobian[:, :, 0] - scores.sum(axis=2), scores

    def draw(self, rng, ranges, count):
        """Peaks on random events, of the strength that the excess around each suggests."""
        size = self.events.size
        on_events = rng.choice(self.events, count)
        anywhere = draw_evenly(rng, ranges["mean"], count)
        mean = np.where(rng.random(count) < 0.5, on_events, anywhere).clip(*ranges["mean"])
        width = draw_logarithms(rng, ranges["width"], count)
        near = self.events_near(mean[:, None], width[:, None])
        signal = near * rng.uniform(0.05, 0.8, count)
        rate = rng.uniform(0, 2.5, count)
        return np.column_stack([signal, size - signal, mean, width, rate])

    def events_near(self, mean, width):
        return np.sum(np.abs(self.events - mean) < 2 * width, axis=1)

    def is_regular(self, points):
        p = self.columns(points)
        signal = p["signal"][:, 0]
        is_broad = self.events_near(p["mean"], p["width"]) >= REGULAR_EVENTS
        return (signal >= 0) & (is_broad | (signal < ABSENT_COUNTS))

    @np.errstate(all="ignore")
    def is_spike(self, points):
        p = self.columns(points)
        is_narrow = self.events_near(p["mean"], p["width"]) < SPIKE_EVENTS
        is_narrow &= (p["signal"][:, 0] > ABSENT_COUNTS) & self.problem.is_unlimited("width")
        around = (p["mean"] + p["width"] * np.linspace(-3, 3, 61)).clip(0, END)
        is_negative = density(around, **p).min(axis=1) < -1e-3 * self.events.size / END
        return is_narrow | is_negative


def draw(rng, kind):
    truth = {
        "signal": log_uniform(rng, 12, 300),
        "background": log_uniform(rng, 30, 500),
        "mean": rng.uniform(0.4, 1.6),
        "width": log_uniform(rng, 0.03, 0.15),
        "rate": rng.uniform(0.2, 2),
    }
    limits = {}
    if rng.random() < 0.5:
        limits["mean"] = (0.0, END)
    if rng.random() < 0.3:
        limits["width"] = (truth["width"] / 4, truth["width"] * 4)
    start = {
        "signal": within_factor(rng, truth["signal"], 3),
        "background": within_factor(rng, truth["background"], 3),
        "mean": truth["mean"] + truth["width"] * rng.uniform(-3, 3),
        "width": within_factor(rng, truth["width"], 2),
        "rate": rng.uniform(0.2, 2),
    }
    # A signal that may be negative lets the density be so. Its own intervals still stop at 0.
    is_signed = rng.random() < 0.25
    return Peak(
        kind=kind,
        events=draw_events(rng, **truth),
        has_integral=kind != "peak" or rng.random() < 0.5,
        truth=truth,
        start=clipped(start, limits),
        limits=limits,
        positive=("background", "width") if is_signed else ("signal", "background", "width"),
        ambiguous=("signal",) if is_signed else (),
        null={"signal": 0.0},
    )


def draw_events(rng, signal, background, mean, width, rate):
    peak = rng.normal(mean, width, rng.poisson(signal))
    falling = -np.log1p(rng.random(rng.poisson(background)) * np.expm1(-rate * END)) / rate
    return np.concatenate([peak[(peak > 0) & (peak < END)], falling])
