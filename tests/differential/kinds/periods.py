"""Counts at uneven times, with a wave of limited frequency and free phase."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import gammalike as gl
from tests.differential.likelihood import Likelihood, draw_evenly, poisson_residuals
from tests.differential.problem import Problem, log_uniform, within_factor
from tests.differential.rewriting import ORDER, ORIGIN, REUSE, SCALE, SINGLE, TERMS, UNIT

DURATION = 10.0
# The range of the number of independent frequencies, and that of the wave's TS.
CYCLES = (8, 150)
STRENGTHS = (8, 2000)


def wave(t, level, depth, frequency, phase):
    return level * (1 + depth * np.cos(2 * np.pi * frequency * t + phase))


@dataclass(frozen=True, repr=False, kw_only=True)
class Period(Problem):
    rewritings: ClassVar = (ORIGIN, UNIT, SCALE, ORDER, TERMS, SINGLE, REUSE)
    amplitudes: ClassVar = ("level", "depth")
    powers: ClassVar = {"frequency": -1}

    times: np.ndarray
    counts: np.ndarray

    @property
    def cost(self):
        t = self.rewriting.axis(self.times)
        model = self.rewriting.model(wave, self.model_names)
        return self.rewriting.terms(lambda m: gl.CStat(self.counts, t, model, mask=m), t.size)

    def likelihood(self):
        return PeriodLikelihood(self)

    def describe_data(self):
        return f"CStat, {self.counts.sum()} counts at {self.times.size} times up to {DURATION:g}"


class PeriodLikelihood(Likelihood):
    starts = 160

    def __init__(self, problem):
        super().__init__(problem)
        self.logarithmic = ("level",)
        self.signals = ("depth",)

    def residuals(self, p):
        return poisson_residuals(self.problem.counts, wave(self.problem.times, **p))

    def draw(self, rng, ranges, count):
        """Any frequency, with the depth and the phase of the Fourier sum there."""
        counts = self.problem.counts
        frequency = draw_evenly(rng, ranges["frequency"], count)
        turns = np.exp(-2j * np.pi * np.outer(frequency, self.problem.times))
        sums = turns @ (counts - counts.mean())
        depth = np.minimum(2 * np.abs(sums) / counts.sum(), 0.95)
        return np.column_stack([np.full(count, counts.mean()), depth, frequency, np.angle(sums)])


def draw(rng, kind):
    times = np.sort(rng.uniform(0, DURATION, rng.integers(60, 160)))
    low = rng.uniform(2, 5) / DURATION
    high = low + log_uniform(rng, *CYCLES) / DURATION
    level = log_uniform(rng, 2, 100)
    depth = np.sqrt(2 * log_uniform(rng, *STRENGTHS) / (level * times.size))
    truth = {
        "level": level,
        "depth": float(min(depth, 0.8)),
        "frequency": low + (high - low) * rng.uniform(0.1, 0.9),
        "phase": rng.uniform(-np.pi, np.pi),
    }
    start = {
        "level": within_factor(rng, level, 3),
        "depth": rng.uniform(0.05, 0.5),
        "frequency": rng.uniform(low, high),
        "phase": 0.0,
    }
    # A negative depth is the same wave half a turn later.
    is_signed = rng.random() < 0.5
    return Period(
        kind=kind,
        times=times,
        counts=rng.poisson(wave(times, **truth)),
        truth=truth,
        start=start,
        limits={"frequency": (low, high), "depth": (-1.0 if is_signed else 0.0, 1.0)},
        positive=("level",),
        ambiguous=("phase", "depth") if is_signed else ("phase",),
        null={"depth": 0.0},
    )
