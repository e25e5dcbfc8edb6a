"""The reference likelihood of a spectrum."""

import numpy as np
from scipy.special import exprel, ndtr

from tests.differential.likelihood import (
    ABSENT_COUNTS,
    RESOLVED_BINS,
    SPIKE_SHARE,
    Likelihood,
    deviance,
    draw_logarithms,
    finite,
    signed_root,
    top_share,
)

AMPLITUDES = ("amplitude", "line")
INDICES = ("index", "index1", "index2", "alpha")
# Standard deviation over position, for a line on a power law.
LINE_WIDTH = 0.05
# A continuum is regular with less than this share of its counts in one bin.
REGULAR_SHARE = 0.9

# Where a shape parameter has no limits, a lower cost counts against the library only within these
# ranges. Each is a function of the lowest and the highest observed energy. Amplitudes and
# nuisances count wherever they are not negative.
PLAUSIBLE = {
    **dict.fromkeys(INDICES, lambda low, high: (-10, 15)),
    "beta": lambda low, high: (-2, 5),
    "lambda_": lambda low, high: (-5 / high, 10 / low),
    "e_break": lambda low, high: (low, high),
    "mean": lambda low, high: (low, high),
    "sigma": lambda low, high: (low / 100, high / 3),
}
# These are not negative, and the minimiser works with their logarithms.
POSITIVE = (*AMPLITUDES, "e_break", "sigma", "efficiency", "background_scale")

# Gauss-Legendre nodes per unit of ln E: enough for the sharpest plausible cutoff.
NODE_DENSITY = 14


def log_power_integral(lower, upper, slope):
    """The integral of exp(slope * u) from lower to upper."""
    width = upper - lower
    largest = np.maximum(slope * lower, slope * upper)
    return np.exp(largest) * width * exprel(-np.abs(slope) * width)


def gaussian_integral(edges, mean, sigma):
    """The share of a Gaussian in each bin, taken from the nearer tail to keep its precision."""
    pull = (edges - mean) / sigma
    tail = ndtr(-np.abs(pull))
    return np.diff(np.where(pull > 0, -tail, tail)) + np.diff(1.0 * (pull > 0))


def profiled_off_counts(n_on, n_off, alpha, signal):
    """The expected OFF counts b of WSTAT, which solve a b^2 - c b - n_off signal = 0."""
    a = alpha * (1 + alpha)
    c = alpha * (n_on + n_off) - (1 + alpha) * signal
    root = np.sqrt(c**2 + 4 * a * n_off * signal)
    return np.where(c >= 0, (c + root) / (2 * a), 2 * n_off * signal / (root - c))


class SpectralLikelihood(Likelihood):
    starts = 320

    def __init__(self, problem):
        super().__init__(problem)
        instrument = problem.instrument
        self.edges = instrument.true_edges
        self.log_edges = np.log(self.edges)
        self.folding = np.diag(instrument.exposure)
        if instrument.migration is not None:
            self.folding = self.folding @ instrument.migration
        width = self.log_edges[1] - self.log_edges[0]
        nodes, weights = np.polynomial.legendre.leggauss(3 + int(NODE_DENSITY * width))
        self.log_nodes = (self.log_edges[:-1, None] + width * (nodes + 1) / 2).ravel()
        self.weights = weights * width / 2

        low, high = instrument.edges[[0, -1]]
        self.plausible = {name: ends(low, high) for name, ends in PLAUSIBLE.items()}
        self.scales = {"lambda_": 1 / high, "mean": low}
        self.logarithmic = POSITIVE
        if "line" in self.names:
            self.components = [("line", "mean")]

    def quadrature(self, log_flux):
        """The integral over each true bin, from the logarithm of the flux at the nodes."""
        integrand = np.exp(log_flux + self.log_nodes)
        integrals = integrand.reshape(-1, self.weights.size) @ self.weights
        return integrals.reshape(len(log_flux), -1)

    def unit_fluxes(self, p):
        """For each amplitude, the flux in the true bins if it is 1."""
        kind = self.problem.kind
        log = self.log_nodes
        if kind == "log-parabola":
            return {"amplitude": self.quadrature(-p["alpha"] * log - p["beta"] * log**2)}
        if kind == "cutoff":
            return {"amplitude": self.quadrature(-p["index"] * log - p["lambda_"] * np.exp(log))}
        if kind == "line":
            return {"amplitude": gaussian_integral(self.edges, p["mean"], p["sigma"])}
        if kind == "break":
            below = np.minimum(self.log_edges - np.log(p["e_break"]), 0)
            above = np.maximum(self.log_edges - np.log(p["e_break"]), 0)
            first = log_power_integral(below[:, :-1], below[:, 1:], 1 - p["index1"])
            second = log_power_integral(above[:, :-1], above[:, 1:], 1 - p["index2"])
            return {"amplitude": p["e_break"] * (first + second)}
        continuum = log_power_integral(self.log_edges[:-1], self.log_edges[1:], 1 - p["index"])
        if kind == "power law":
            return {"amplitude": continuum}
        line = gaussian_integral(self.edges, p["mean"], LINE_WIDTH * p["mean"])
        return {"amplitude": continuum, "line": line}

    def residuals(self, p):
        """Signed roots of the deviance of each bin, and then the pulls of the nuisances."""
        flux = sum(p[name] * unit for name, unit in self.unit_fluxes(p).items())
        signal = p.get("efficiency", 1) * (flux @ self.folding)
        scale = p.get("background_scale", 1)
        counts = self.problem.counts
        if counts.n_off is None:
            expected = signal + scale * counts.background
            terms = deviance(counts.n_on, expected)
        else:
            alpha = scale * counts.alpha
            off = profiled_off_counts(counts.n_on, counts.n_off, alpha, signal)
            expected = signal + alpha * off
            terms = deviance(counts.n_on, expected) + deviance(counts.n_off, off)
        residuals = [signed_root(terms, expected - counts.n_on)]
        for name, nuisance in self.problem.nuisances.items():
            offset = np.log(p[name]) if nuisance.is_log_normal else p[name] - 1
            residuals.append(offset / nuisance.sigma)
        return np.hstack(residuals)

    def draw(self, rng, ranges, count):
        """Random shapes, with amplitudes that give from half a count up to all the counts."""
        points = np.ones((count, len(self.names)))
        for i, name in enumerate(self.names):
            if name in PLAUSIBLE:
                points[:, i] = self.draw_shape(rng, name, ranges[name], count)
        most = self.problem.counts.n_on.sum() + 1
        for name, flux in self.unit_fluxes(self.columns(points)).items():
            counts = draw_logarithms(rng, (0.5, most), count)
            per_unit = flux @ self.folding.sum(axis=1)
            points[:, self.names.index(name)] = np.nan_to_num(counts / per_unit)
        return points

    def draw_shape(self, rng, name, ends, count):
        """Values all over a range, and denser where spectra usually are."""
        if name in POSITIVE:
            return draw_logarithms(rng, ends, count)
        scale = self.scales.get(name, 1)
        centre = 2 if name in INDICES else 0
        ends = np.arcsinh((np.array(finite(*ends, scale)) - centre) / scale)
        return centre + scale * np.sinh(rng.uniform(*ends, count))

    def true_counts(self, p):
        """The counts from each true bin, without those of a line on a power law."""
        return p["amplitude"] * self.unit_fluxes(p)["amplitude"] * self.folding.sum(axis=1)

    @np.errstate(all="ignore")
    def is_regular(self, points):
        p = self.columns(points)
        counts = self.true_counts(p)
        if self.problem.kind == "line":
            return self.is_resolved(p) | (counts.sum(axis=1) < ABSENT_COUNTS)
        is_regular = top_share(counts) < REGULAR_SHARE
        if self.problem.kind == "break" and self.problem.is_unlimited("e_break"):
            # Beyond a break in the outermost bin, an index serves that bin alone.
            edges = self.problem.instrument.edges
            is_regular &= (edges[1] < p["e_break"][:, 0]) & (p["e_break"][:, 0] < edges[-2])
        return is_regular

    def is_resolved(self, p):
        bin_width = np.abs(p["mean"]) * (self.log_edges[1] - self.log_edges[0])
        is_wide = (p["sigma"] > RESOLVED_BINS * bin_width)[:, 0]
        return is_wide | (not self.problem.is_unlimited("sigma"))

    @np.errstate(all="ignore")
    def is_spike(self, points):
        can_narrow = any(map(self.problem.is_unlimited, (*INDICES, "beta", "lambda_", "sigma")))
        return (top_share(self.true_counts(self.columns(points))) > SPIKE_SHARE) & can_narrow
