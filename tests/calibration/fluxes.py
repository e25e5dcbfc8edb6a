"""Flux points, fits to them, bands and integral fluxes."""

from dataclasses import replace
from functools import partial

import gammalike as gl
from tests.calibration.harness import Promise, Simulation, between, covers, holds
from tests.calibration.spectra import INDEX, MODEL, Source

TITLE = "Flux points, bands and integral fluxes"
BAND_ENERGY = 10.0


def points(source, rng):
    found = gl.flux_points(source.fit_both(rng), source.edges[::3])
    truth = source.flux(found.energy)
    lower = found.flux - found.flux_errn
    upper = found.flux + found.flux_errp
    return {
        covers("`flux_points`, errors"): lambda: between(lower, truth, upper),
        covers("`flux_points`, limits", 0.95): lambda: between(0, truth, found.flux_limit),
    }


def refit(source, rng):
    found = gl.flux_points(source.fit_both(rng), source.edges[::2])
    fit = gl.fit(found.cost(MODEL), {"amplitude": 3 * source.amplitude, "index": 2})
    return {
        Promise("fit to `points.cost`, index", "bias"): lambda: fit.values["index"] - INDEX,
        covers("its `interval` of the index"): lambda: holds(gl.interval(fit, "index"), INDEX),
        covers("its `interval` of the amplitude"): lambda: holds(
            gl.interval(fit, "amplitude"), source.amplitude
        ),
    }


def refit_limit(source, rng):
    source = replace(source, signal=source.signal * 2 ** rng.uniform(-0.5, 0.5))
    found = gl.flux_points(source.fit_amplitude(rng), source.edges[::4])
    fit = gl.fit(found.cost(MODEL), {"amplitude": source.amplitude}, fixed={"index": INDEX})
    return {
        covers("`upper_limit` from `points.cost`", 0.95): lambda: between(
            0, source.amplitude, gl.upper_limit(fit, "amplitude").value
        )
    }


def derived(source, rng):
    fit = source.fit_both(rng)
    total = gl.integral_flux(fit, 1, 30)
    truth = source.amplitude * (1 - 30 ** (1 - INDEX)) / (INDEX - 1)
    return {
        covers("`flux_band` at 10 TeV"): lambda: holds(
            gl.flux_band(fit, [BAND_ENERGY]), source.flux(BAND_ENERGY)
        ),
        covers("`integral_flux`, ends"): lambda: holds(total, truth),
        covers("`integral_flux`, limit", 0.95): lambda: between(0, truth, total.limit),
    }


WEAK = Source(40, 200, (0.2,), resolution=0.2)
BRIGHT = Source(1000, 300, (0.2,), resolution=0.35)
FEW = Source(15, 3)
RUNS = Source(100, 40, (0.1, 0.3, 1))
UNCERTAIN = Source(600, 10_000, (0.2,), background_error=0.03)
STUDIES = [
    Simulation("Four bands, 15 counts over a known 3", partial(points, FEW), 800),
    Simulation("Four bands, 40 counts over 200, with migration", partial(points, WEAK), 800),
    Simulation("Four bands, 1000 counts over 300, with migration", partial(points, BRIGHT), 800),
    Simulation("Four bands, 100 counts over 40 in three sparse runs", partial(points, RUNS), 800),
    Simulation("Four bands, 600 counts over 10,000 ± 3 %", partial(points, UNCERTAIN), 800),
    Simulation("Six bands, 1000 counts over 300, with migration", partial(refit, BRIGHT), 300),
    Simulation("Six bands, 100 counts over 40 in three sparse runs", partial(refit, RUNS), 300),
    Simulation("Three bands, 3 counts over a known 1", partial(refit_limit, Source(3, 1)), 3200),
    Simulation("Undetected, 10 counts over a known 200", partial(derived, Source(10, 200)), 300),
    Simulation("Weak, 40 counts over 200, with migration", partial(derived, WEAK), 300),
    Simulation("Few, 15 counts over a known 3", partial(derived, FEW), 300),
    Simulation("Bright, 1000 counts over 300, with migration", partial(derived, BRIGHT), 300),
]
