"""Counts in bins: two to four lines of one width on a falling continuum.

Either each line is limited to a window of its own, or all are free and so interchangeable.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

import gammalike as gl
from tests.differential.likelihood import (
    RESOLVED_BINS,
    SPIKE_SHARE,
    Likelihood,
    draw_evenly,
    draw_logarithms,
    poisson_residuals,
    top_share,
)
from tests.differential.problem import Problem, clipped, log_uniform, within_factor
from tests.differential.rewriting import ORDER, ORIGIN, REUSE, SCALE, SINGLE, TERMS, UNIT

END = 10.0
HEIGHTS = ("height1", "height2", "height3", "height4")
PLACES = ("place1", "place2", "place3", "place4")
# The range of each line's significance, in sigma.
SIGMAS = (2.5, 40)


def line(x, height, place, width):
    return height * np.exp(-0.5 * ((x - place) / width) ** 2)


def spectrum(x, level, slope, width, *lines):
    """The lines are given as height, place, height, place and so on."""
    pairs = zip(lines[::2], lines[1::2], strict=True)
    return level * np.exp(-slope * x) + sum(line(x, *pair, width) for pair in pairs)


@dataclass(frozen=True, repr=False, kw_only=True)
class Lines(Problem):
    rewritings: ClassVar = (ORIGIN, UNIT, SCALE, ORDER, TERMS, SINGLE, REUSE)
    amplitudes: ClassVar = ("level", *HEIGHTS)
    positions: ClassVar = PLACES
    powers: ClassVar = {"width": 1, "slope": -1}

    x: np.ndarray
    counts: np.ndarray

    @property
    def cost(self):
        x = self.rewriting.axis(self.x)
        model = self.rewriting.model(spectrum, self.model_names)
        return self.rewriting.terms(lambda m: gl.CStat(self.counts, x, model, mask=m), x.size)

    def likelihood(self):
        return LinesLikelihood(self)

    def describe_data(self):
        return f"CStat, {self.counts.sum()} counts in {self.x.size} bins from 0 to {END:g}"


class LinesLikelihood(Likelihood):
    starts = 100

    def __init__(self, problem):
        super().__init__(problem)
        self.x = problem.x
        self.counts = problem.counts
        self.bin = END / self.x.size
        self.components = [
            pair for pair in zip(HEIGHTS, PLACES, strict=True) if pair[0] in self.names
        ]
        self.signals = [height for height, _ in self.components]
        self.plausible = dict.fromkeys(PLACES, (0, END))
        self.plausible |= {"width": (self.bin / 10, END / 8), "slope": (-1, 2)}
        self.scales = dict.fromkeys(HEIGHTS, self.counts.mean() ** 0.5) | {"slope": 1 / END}
        self.logarithmic = ("level", "width")

    def residuals(self, p):
        return poisson_residuals(self.counts, spectrum(self.x, *p.values()))

    def draw(self, rng, ranges, count):
        """Lines anywhere, as high as the counts there exceed a rough continuum."""
        slope, log_level = np.polyfit(-self.x, np.log(self.counts + 0.5), 1)
        level = np.exp(log_level) * rng.uniform(0.7, 1.1, count)
        columns = [level, np.full(count, slope), draw_logarithms(rng, ranges["width"], count)]
        for _, name in self.components:
            place = draw_evenly(rng, ranges[name], count)
            continuum = level * np.exp(-slope * place)
            excess = np.interp(place, self.x, self.counts) - continuum
            columns += [np.maximum(excess, 0.3 * continuum**0.5), place]
        return np.column_stack(columns)

    def is_regular(self, points):
        return points[:, self.names.index("width")] > RESOLVED_BINS * self.bin

    @np.errstate(all="ignore")
    def is_spike(self, points):
        p = self.columns(points)
        shares = [top_share(line(self.x, p[h], p[at], p["width"])) for h, at in self.components]
        return (np.max(shares, axis=0) > SPIKE_SHARE) & self.problem.is_unlimited("width")


def draw(rng, kind):
    bins = int(rng.integers(60, 120))
    x = (np.arange(bins) + 0.5) * END / bins
    edges = np.linspace(0, END, rng.integers(2, 4, endpoint=True) + 1).tolist()
    windows = dict(zip(PLACES, pairwise(edges), strict=False))
    truth = draw_truth(rng, windows, END / bins)
    is_free = kind == "free lines"
    limits = {} if is_free else dict(windows)
    fixed = {}
    if rng.random() < 0.3:
        fixed["width"] = truth["width"]
    elif rng.random() < 0.5:
        limits["width"] = (truth["width"] / 2, truth["width"] * 3)
    start = {name: draw_start(rng, name, truth, limits) for name in truth if name not in fixed}
    return Lines(
        kind=kind,
        x=x,
        counts=rng.poisson(spectrum(x, *truth.values())),
        truth=truth,
        start=clipped(start, limits),
        limits=limits,
        fixed=fixed,
        positive=("level", "width", *HEIGHTS[: len(windows)]),
        ambiguous=(*HEIGHTS, *PLACES) if is_free else (),
        null={"slope": 0.1} if is_free else {"height1": 0.0},
    )


def draw_truth(rng, windows, bin_width):
    level = log_uniform(rng, 3, 300)
    slope = rng.uniform(0, 0.2)
    width = bin_width * rng.uniform(0.8, 2.5)
    truth = {"level": level, "slope": slope, "width": width}
    bins_in_line = np.sqrt(np.pi) * width / bin_width
    for height, (name, (low, high)) in zip(HEIGHTS, windows.items(), strict=False):
        place = low + (high - low) * rng.uniform(0.2, 0.8)
        error = np.sqrt(level * np.exp(-slope * place) / bins_in_line)
        truth |= {height: float(error * log_uniform(rng, *SIGMAS)), name: place}
    return truth


def draw_start(rng, name, truth, limits):
    if name in PLACES and name in limits:
        return rng.uniform(*limits[name])
    if name in PLACES:
        return truth[name] + truth["width"] * rng.uniform(-3, 3)
    return within_factor(rng, truth[name], 2)
