"""Tests, intervals, limits and contours of binned and unbinned fits."""

from dataclasses import replace
from functools import partial

import numpy as np
from iminuit import Minuit
from iminuit import cost as iminuit_cost
from matplotlib.path import Path
from scipy import special

import gammalike as gl
from tests.calibration.harness import (
    Promise,
    Simulation,
    alarms,
    between,
    covers,
    false_alarms,
    holds,
)
from tests.calibration.spectra import INDEX, Source

TITLE = "Fits"
ROWS = 100
"""Experiments that are fitted together."""


def amplitude_statements(fit, empty, name, truth):
    """Judge a fit with a signal, and one without; or many of each."""

    def is_alarm():
        p_value = gl.wilks(empty, {name: 0}).p_value
        return np.where(np.isnan(p_value), np.nan, p_value <= 0.05)

    return {
        alarms("`wilks`, without the signal", 0.05): is_alarm,
        covers("`interval`"): lambda: holds(gl.interval(fit, name), truth),
        covers("`upper_limit`", 0.95): lambda: between(0, truth, gl.upper_limit(fit, name).value),
        covers("`lower_limit`", 0.95): lambda: between(
            gl.lower_limit(fit, name).value, truth, np.inf
        ),
    }


def known_index(source, rng):
    # The coverage of few counts has steps, so the truth varies by a factor of two.
    signals = source.signal * 2 ** rng.uniform(-0.5, 0.5, ROWS)
    fits, empty = (source.fit_amplitude(rng, own) for own in (signals, 0 * signals))
    return amplitude_statements(fits, empty, "amplitude", signals * source.one_count)


def of_rows(cost_of, signal, rng):
    """Judge a cost with a row for each of some signals."""
    truth = signal * 2 ** rng.uniform(-0.5, 0.5, ROWS)
    fits, empty = (
        gl.fit_each(cost_of(own[:, None], rng), {"signal": signal}, limits={"signal": (0, None)})
        for own in (truth, 0 * truth)
    )
    return amplitude_statements(fits, empty, "signal", truth)


def clean_bin(signal, rng):
    """A tenth of the signal falls in a bin without background, which decides the limit."""
    shares, background = np.array([0.9, 0.1]), np.array([1e4, 0.01])
    counts = rng.poisson(signal * shares + background)
    return gl.CStat(counts, shares, lambda x, signal: signal * x, background=background)


def background_in_the_model(signal, rng):
    peak = np.array([0.2, 1, 0.2])
    return gl.CStat(rng.poisson(signal * peak + 40), peak, lambda x, signal: signal * x + 40)


def on_off(background, alpha, signal, rng):
    n_off = rng.poisson(background / alpha, (ROWS, len(alpha)))
    x = np.linspace(0.5, 1.5, len(alpha))
    return gl.OnOff(rng.poisson(signal * x + background), n_off, alpha, x, scaled)


def gaussian(error, model, signal, rng):
    x = np.linspace(0.5, 1.5, 300)
    counts = rng.poisson(model(x, signal) + 0.5)
    return gl.PGStat(counts, rng.normal(0.5, error, counts.shape), error, x, model)


def scaled(x, signal):
    return signal * x


def narrow(x, signal):
    return signal * np.exp(-0.5 * ((x - 1) / 0.005) ** 2)


def pulsed_share(rng):
    def profile(phase, share):
        return 1 - share + share * gl.wrapped_gaussian(phase, 0.5, 0.02)

    truth = rng.uniform(0.05, 0.3)
    phases = np.where(rng.random(20) < truth, rng.normal(0.5, 0.02, 20), rng.random(20))
    fit = gl.fit(gl.PulseTemplate(phases, profile), {"share": 0.2}, limits={"share": (0, 1)})
    limit = covers("`upper_limit`", 0.95)
    return {limit: lambda: between(0, truth, gl.upper_limit(fit, "share").value)}


def line_density(x, signal):
    return signal * np.exp(-0.5 * ((x - 0.5) / 0.03) ** 2) / (0.03 * np.sqrt(2 * np.pi))


def line_events(signal, background, rng):
    def fit(mean):
        events = np.r_[
            rng.normal(0.5, 0.03, rng.poisson(mean)), rng.random(rng.poisson(background))
        ]
        cost = gl.Unbinned(events, line_density, (0, 1), background=lambda x: background + 0 * x)
        return gl.fit(cost, {"signal": mean + 1}, limits={"signal": (0, None)})

    truth = signal * 2 ** rng.uniform(-0.5, 0.5)
    return amplitude_statements(fit(truth), fit(0), "signal", truth)


def iminuit_line(make_cost, rng):
    """A line of about 10 events over a free background of 50, in a plain Minuit."""

    def fit(mean):
        events = np.r_[rng.normal(0.5, 0.03, rng.poisson(mean)), rng.random(rng.poisson(50))]
        minuit = Minuit(make_cost(events), signal=mean + 1, background=50)
        minuit.limits = (0, None)
        return minuit.migrad()

    truth = 10 * 2 ** rng.uniform(-0.5, 0.5)
    return amplitude_statements(fit(truth), fit(0), "signal", truth)


def extended_binned(events):
    def cumulative(x, signal, background):
        return signal * special.ndtr((x - 0.5) / 0.03) + background * x

    return iminuit_cost.ExtendedBinnedNLL(*np.histogram(events, 40, (0, 1)), cumulative)


def extended_unbinned(events):
    def density(x, signal, background):
        return signal + background, line_density(x, signal) + background

    return iminuit_cost.ExtendedUnbinnedNLL(events, density)


def free_index(source, rng):
    fits = source.fit_both(rng, 10)

    def contour_holds():
        points = gl.contour(fits[0], "amplitude", "index", size=16).points
        return Path(points / [source.amplitude, 1]).contains_point((1, INDEX))

    best, error = fits.values["index"], fits.errors["index"]
    return {
        Promise("best amplitude", "bias"): lambda: fits.values["amplitude"] / source.amplitude - 1,
        covers("`errors` of the index"): lambda: between(best - error, INDEX, best + error),
        covers("`interval` of the index"): lambda: holds(gl.interval(fits, "index"), INDEX),
        covers("`contour`"): contour_holds,
        **false_alarms("`wilks` of the true index", gl.wilks(fits, {"index": INDEX}).p_value),
    }


def expected_bands(source, rng):
    """Judge the bands that one empty field gives by the limit of another."""
    bands = gl.toys.expected_limits(source.fit_amplitude(rng), "amplitude", n=200, rng=rng).expected
    limit = gl.upper_limit(source.fit_amplitude(rng), "amplitude").value
    return {
        covers("`toys.expected_limits`, 1 sigma band"): lambda: between(bands[1], limit, bands[3]),
        alarms("a limit above its 2 sigma band", special.ndtr(-2)): lambda: limit > bands[4],
    }


def event_slope(size, rng):
    energies = 1 + rng.pareto(INDEX - 1, size)
    cost = gl.Unbinned(energies, lambda e, index: e**-index, (1, np.inf), extended=False)
    fit = gl.fit(cost, {"index": 2}, limits={"index": (1.2, None)})
    return {covers("`interval` of the index"): lambda: holds(gl.interval(fit, "index"), INDEX)}


TOGETHER = {
    "Spectrum of 4 counts over a known 1": Source(4, 1),
    "Hard spectrum of 10 counts over a steep known 300": Source(10, 300, background_index=4.5),
    "ON/OFF spectrum of 5 counts over 2, alpha 0.2": Source(5, 2, (0.2,)),
    "ON/OFF spectrum of 50 counts over 300, alpha 0.2": Source(50, 300, (0.2,)),
    "100 sparse ON/OFF bins, 25 counts over 30, alpha 1": Source(25, 30, (1,), bins=100),
    "`PGStat`, 8 counts over 5 ± 30 % in each bin": Source(8, 5, bin_error=0.3),
    "`PGStat`, 100 counts over 1000 ± 10 % in each bin": Source(100, 1000, bin_error=0.1),
}
IN_TURN = np.tile([0.1, 1], 100)
OF_ROWS = {
    "A bin without background beside one with 10,000 counts": (clean_bin, 20),
    "A peak of 15 counts over a known 40 in the model": (background_in_the_model, 15),
    "200 sparse ON/OFF bins, alpha 0.1 and 1 in turn": (
        partial(on_off, 0.3 * IN_TURN, IN_TURN),
        0.1,
    ),
    "100 ON/OFF bins of 1 count over 3, alpha 1": (partial(on_off, 3, np.ones(100)), 1),
    "200 ON/OFF bins of 0.2 counts over 0.5, alpha 0.1": (
        partial(on_off, 0.5, np.full(200, 0.1)),
        0.2,
    ),
    "`PGStat`, 300 bins of 0.2 counts over 0.5 ± 0.5": (partial(gaussian, 0.5, scaled), 0.2),
    "`PGStat`, 300 bins of 0.2 counts over 0.5 ± 0.2": (partial(gaussian, 0.2, scaled), 0.2),
    "`PGStat`, a line of 15 counts in 300 bins of 0.5 ± 0.5": (partial(gaussian, 0.5, narrow), 4),
}
ONE_BY_ONE = {
    "Six sparse runs, 20 counts over 30, alpha 0.1 to 1": (Source(20, 30, (0.1, 0.3, 1) * 2), 3200),
    "30 sparse runs of 3 bins, 25 counts over 30, alpha 1": (
        Source(25, 30, (1,) * 30, bins=3),
        600,
    ),
    "20 counts over 30, efficiency ± 30 %": (Source(20, 30, (0.2,), efficiency_error=0.3), 3200),
    "200 counts over 3000 ± 3 %": (Source(200, 3000, (0.2,), background_error=0.03), 3200),
}
FREE_INDEX = {
    "Free index, 25 counts over a known 5": Source(25, 5),
    "Free index, 2000 counts over 500 in three runs": Source(2000, 500, (0.1, 0.2, 0.5)),
    "Free index, 150 counts over 30 in 100 sparse ON/OFF bins": Source(150, 30, (1,), 100),
}


def alone(source, rng):
    source = replace(source, signal=source.signal * 2 ** rng.uniform(-0.5, 0.5))
    fit, empty = (own.fit_amplitude(rng) for own in (source, replace(source, signal=0)))
    return amplitude_statements(fit, empty, "amplitude", source.amplitude)


STUDIES = [
    *(Simulation(name, partial(known_index, s), 50) for name, s in TOGETHER.items()),
    *(Simulation(name, partial(of_rows, *study), 50) for name, study in OF_ROWS.items()),
    *(Simulation(name, partial(alone, s), n) for name, (s, n) in ONE_BY_ONE.items()),
    Simulation("Unbinned line of 4 events over 3", partial(line_events, 4, 3), 3200),
    Simulation("Unbinned line of 20 events over 300", partial(line_events, 20, 300), 400),
    Simulation("A pulsed share of 5 to 30 % among 20 photons", pulsed_share, 3200),
    Simulation(
        "iminuit's `ExtendedBinnedNLL`, 10 counts over 50",
        partial(iminuit_line, extended_binned),
        400,
    ),
    Simulation(
        "iminuit's `ExtendedUnbinnedNLL`, 10 events over 50",
        partial(iminuit_line, extended_unbinned),
        400,
    ),
    *(Simulation(name, partial(free_index, s), 300) for name, s in FREE_INDEX.items()),
    Simulation("No signal over a known 30", partial(expected_bands, Source(0, 30)), 400),
    Simulation(
        "No signal over 300, alpha 0.2", partial(expected_bands, Source(0, 300, (0.2,))), 400
    ),
    Simulation("Unbinned power law of 10 events", partial(event_slope, 10), 600),
]
