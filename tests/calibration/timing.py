"""Variability, pulses at a known period, and searches for an unknown one."""

from bisect import bisect
from functools import partial

import numpy as np

import gammalike as gl
from tests.calibration.harness import Promise, Simulation, alarms, between, covers, false_alarms

TITLE = "Timing"
TOYS = 99  # fewer than by default, so that more p-values come from an extrapolation or a bound
THREE_SIGMA = 0.0027


def constant_source(bins, signal, background, alphas, rng, changes=0.0):
    exposure = rng.uniform(0.3, 1.7, bins)
    alpha = rng.choice(alphas, bins)
    backgrounds = background * exposure * rng.lognormal(0, changes, bins)
    n_on = rng.poisson(signal * exposure + backgrounds)
    found = gl.variability(n_on, rng.poisson(backgrounds / alpha), alpha, exposure, n=TOYS, rng=rng)
    return {
        **false_alarms("`variability`", found.p_value, (0.05, THREE_SIGMA)),
        covers("its limits", 0.95): lambda: between(0, signal, found.light_curve.flux_limit),
    }


def uniform_phases(weights, size, rng):
    """Return many samples, and the statistic that each test has for them."""
    phases = rng.random((size, len(weights)), np.float32)
    turn = np.exp(2j * np.pi * phases)
    wave = weights.astype(np.complex64)
    powers = []
    for _ in range(20):
        wave = wave * turn
        powers.append(2 * np.abs(wave.sum(axis=1)) ** 2 / (weights @ weights))
    z2 = np.cumsum(powers, axis=0).T
    return phases, {gl.h_test: np.max(z2 - 4 * np.arange(20), axis=1), gl.z2_test: z2[:, 1]}


def pulses(weights, size, rng):
    phases, statistics = uniform_phases(weights, size, rng)

    def rejected(test, level):
        # The p-value falls with the rank, so only a few samples need to be tested.
        ranked = phases[np.argsort(-statistics[test])[: round(10 * level * size) + 10]]
        count = bisect(ranked, level, key=lambda sample: test(sample, weights).p_value)
        return np.arange(size) < count

    return {
        alarms(f"`{test.__name__}`", level): partial(rejected, test, level)
        for test in statistics
        for level in (0.01, 1e-4)
    }


UNBROKEN = np.array([[0.0, 1.0]])
NIGHTS = (np.arange(12)[:, None] + [0, 0.2]) / 12


def event_times(size, rate, gti, rng):
    edges = np.linspace(*gti.T, 8000 // len(gti), axis=1)
    starts = edges[:, :-1].ravel()
    stops = edges[:, 1:].ravel()
    means = rate((starts + stops) / 2, rng)
    counts = rng.poisson(size * means / means.sum())
    return rng.uniform(np.repeat(starts, counts), np.repeat(stops, counts))


def steady(t, rng):
    return np.ones(len(t))


def flares(count, t, rng):
    """Each lasts from 0.1 to 10 % of the time, and adds from 3 to 100 % to the counts."""
    widths = 10 ** rng.uniform(-3, -1, count)
    shares = 10 ** rng.uniform(-1.5, 0, count)
    shapes = np.exp(-0.5 * ((t[:, None] - rng.random(count)) / widths) ** 2)
    return 1 + shapes @ (shares / widths / np.sqrt(2 * np.pi))


def burst(t, rng):
    return np.exp(-0.5 * ((t - rng.random()) / 10 ** rng.uniform(-3, -1)) ** 2)


def drift(t, rng):
    return 1 - rng.uniform(0, 0.8) * t


def nightly(t, rng):
    return rng.lognormal(0, rng.uniform(0.05, 0.7), 12)[(12 * t).astype(int)]


def red_noise(t, rng):
    walk = np.cumsum(rng.normal(size=len(t)))
    return np.exp(0.3 * walk / walk.std())


def search(size, rate, gti, rng, harmonics=1):
    times = event_times(size, rate, gti, rng)
    return gl.frequency_search(times, (1, 100), gti, harmonics=harmonics, n=TOYS, rng=rng)


def aperiodic(size, rate, gti, rng, harmonics=1):
    found = search(size, rate, gti, rng, harmonics)
    return false_alarms("`frequency_search`", found.p_value, (0.05, THREE_SIGMA))


def dead_time(rng):
    times = np.cumsum(0.0025 + rng.exponential(1 / 1200, 1500))
    found = gl.frequency_search(times[times < 4], (1, 1000), (0, 4), n=TOYS, rng=rng)
    return false_alarms("`frequency_search`", found.p_value, (0.05, THREE_SIGMA))


def frames(rng):
    """A search that is refused for its frames claims no period."""
    times = rng.choice(np.cumsum(rng.normal(0.01, 1e-5, 99)), 100)
    try:
        p_value = gl.frequency_search(times, (1, 300), (0, 1), n=TOYS, rng=rng).p_value
    except ValueError as refusal:
        p_value = 1.0 if "frames" in str(refusal) else np.nan
    return false_alarms("`frequency_search`, or its refusal", p_value, (0.05, THREE_SIGMA))


def periodic(cycles, slow, rng):
    """A sinusoid whose Z^2 is 90 on a steady source, or 8.5 sigma after the trials."""

    def rate(t, rng):
        return slow(t, rng) * (1 + 0.3 * np.sin(2 * np.pi * (cycles * t + rng.random())))

    found = search(2000, rate, UNBROKEN, rng)
    is_right = abs(found.frequency - cycles) < 0.5
    return {
        Promise(f"found at {sigma} sigma", "detects"): partial(
            bool, is_right and found.significance > sigma
        )
        for sigma in (3, 5)
    }


ONE_FLARE = partial(flares, 1)
CONSTANT = {
    "3 time bins of 2 counts over 1": partial(constant_source, 3, 2, 1, [0.2]),
    "40 time bins of 0.3 counts over 0.3": partial(constant_source, 40, 0.3, 0.3, [1]),
    "30 time bins of 0.5 counts over 2, alpha 3": partial(constant_source, 30, 0.5, 2, [3]),
    "20 time bins of no signal over 5": partial(constant_source, 20, 0, 5, [0.1]),
    "20 time bins of 3 counts over 3, alpha 0.1 to 3": partial(constant_source, 20, 3, 3, [0.1, 3]),
    "30 time bins of 1 count over a changing 2": partial(constant_source, 30, 1, 2, [1], changes=1),
    "10 time bins of 100 counts over 50": partial(constant_source, 10, 100, 50, [0.2]),
}
WEIGHTS = {
    "2 uniform phases": np.ones(2),
    "10 uniform phases": np.ones(10),
    "100 uniform phases": np.ones(100),
    "40 phases with weights that fall by 20 % each": 0.8 ** np.arange(40),
}
APERIODIC = {
    "Steady, 500 events": (partial(aperiodic, 500, steady, UNBROKEN), 3200),
    "Steady, 20 events, 3 harmonics": (partial(aperiodic, 20, steady, UNBROKEN, harmonics=3), 300),
    "Steady, 500 events in 12 nights": (partial(aperiodic, 500, steady, NIGHTS), 3200),
    "A flare of any width and place": (partial(aperiodic, 2000, ONE_FLARE, UNBROKEN), 300),
    "The same without any background": (partial(aperiodic, 500, burst, UNBROKEN), 300),
    "Five flares": (partial(aperiodic, 2000, partial(flares, 5), UNBROKEN), 300),
    "A drift of up to 80 %": (partial(aperiodic, 5000, drift, UNBROKEN), 300),
    "Changes from night to night": (partial(aperiodic, 2000, nightly, NIGHTS), 300),
    "Red noise of 30 %": (partial(aperiodic, 2000, red_noise, UNBROKEN), 300),
    "300 counts a second, with a dead time of 2.5 ms": (dead_time, 600),
    "100 events in 99 frames whose lengths wander": (frames, 600),
}
PERIODIC = {
    "A true period of 60 cycles": partial(periodic, 60.3, steady),
    "... of 60 cycles, on a flare": partial(periodic, 60.3, ONE_FLARE),
    "... of 10 cycles, on a drift": partial(periodic, 10.3, drift),
    "... of 4 cycles": partial(periodic, 4.3, steady),
}
STUDIES = [
    *(Simulation(name, experiment, 1000) for name, experiment in CONSTANT.items()),
    *(Simulation(name, partial(pulses, w, 100_000), 3) for name, w in WEIGHTS.items()),
    *(Simulation(name, *study) for name, study in APERIODIC.items()),
    *(Simulation(name, experiment, 50) for name, experiment in PERIODIC.items()),
]
