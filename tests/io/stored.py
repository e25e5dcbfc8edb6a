"""One result of each type. Run as a module, it saves those that ``tests/data`` still lacks.

A stored file is never written again: it stands for the files that users keep.
"""

import numpy as np
import scipy.stats
from astropy.table import Table

import gammalike as gl
from tests.support import DATA
from tests.toys.stored import line, one_bin, sparse

FOLDER = DATA / "saved"
PHASES = np.linspace(0, 1, 40) ** 2
NULL = {"signal": 0}


def spectrum():
    response = gl.Response([1, 2, 4, 8], exposure=1e13)
    cost = gl.OnOff([60, 25, 2], [40, 20, 10], 0.2, response, gl.spectra.power_law)
    return gl.fit(cost, {"amplitude": 1e-11, "index": 2})


def flux_table():
    columns = {"e_ref": [1, 2], "dnde": [3, np.nan], "dnde_err": [1, 1], "dnde_ul": [np.nan, 2]}
    columns |= {"dnde_scan": [[0, 3, 9], [0, 1, 3]], "dloglike_scan": [[0, 4, -9], [0, -1, -4]]}
    return gl.read_flux_points(Table(columns, units={"e_ref": "TeV", "dnde": "m-2 h-1 TeV-1"}))


def frequency_search():
    times = np.random.default_rng(1).uniform(0, 40, 200)
    return gl.frequency_search(times, (0.9, 1.1), (0, 40), rng=1)


def compare(rng):
    counts, x = [95, 42, 22, 15, 7], [1, 2, 3, 4, 5]
    decay = gl.fit(gl.CStat(counts, x, lambda x, a, b: a * b**-x), {"a": 200, "b": 2})
    power = gl.fit(gl.CStat(counts, x, lambda x, a, b: a * x**-b), {"a": 90, "b": 2})
    return gl.toys.compare(decay, power, n=30, rng=rng)


def position():
    ra, dec = np.random.default_rng(1).normal([[80], [0]], 0.1, (2, 60))
    return gl.fit_position(ra, dec, centre=(80, 0), radius=1)


def variability():
    return gl.variability([40, 45, 90], [100, 100, 100], 0.1, 1e12)


CALLS = {
    "BandLikelihoods": lambda: gl.flux_points(spectrum(), [1, 8])._likelihoods,
    "Contour": lambda: gl.contour(spectrum(), "amplitude", "index", size=8),
    "Coverage": lambda: gl.Counting(3, background=1).coverage([1, 2]),
    "Credibility": lambda: gl.toys.credibility(one_bin(), "signal", (2, 9)),
    "Decorrelated": lambda: gl.decorrelate(spectrum()),
    "DecorrelationEnergy": lambda: gl.decorrelation_energy(spectrum()),
    "Fit": spectrum,
    "Fits": lambda: gl.fit_each(gl.OnOff([21, 12, 4], [20, 20, 20], 0.25), {"signal": 5}),
    "FluxBand": lambda: gl.flux_band(spectrum(), [1, 3]),
    "FluxPoints": lambda: gl.flux_points(spectrum(), [1, 4, 8]),
    "FluxTable": flux_table,
    "FrequencySearch": frequency_search,
    "HTest": lambda: gl.h_test(PHASES),
    "IntegralFlux": lambda: gl.integral_flux(spectrum(), 1, 8),
    "Interval": lambda: gl.Counting(np.ma.masked_equal([3, 0, 9], 0), 4, 0.5).interval(),
    "LightCurve": lambda: variability().light_curve,
    "Limit": lambda: gl.upper_limit(one_bin(), "signal", method="cls"),
    "Position": position,
    "Profile": lambda: gl.profile(one_bin(), "signal", size=7),
    "Propagated": lambda: gl.propagate(lambda index: 2 * index, spectrum(), "mc", n=9, rng=1),
    "Pulsation": lambda: gl.z2_test(PHASES),
    "Sensitivity": lambda: gl.differential_sensitivity(spectrum().cost, [1e-11, 2], [1, 2, 8]),
    "Variability": variability,
    "Wilks": lambda: gl.wilks(one_bin(), NULL),
}

TOYS = {
    "BayesianCoverage": lambda rng: gl.toys.bayesian_coverage(
        one_bin(), "signal", scipy.stats.uniform(2, 10), n=20, rng=rng
    ),
    "Comparison": compare,
    "Estimates": lambda rng: gl.toys.estimates(one_bin(), n=20, rng=rng),
    "ExpectedLimits": lambda rng: gl.toys.expected_limits(one_bin(), "signal", n=100, rng=rng),
    "GoodnessOfFit": lambda rng: gl.goodness_of_fit(sparse(), n=30, rng=rng),
    "LookElsewhere": lambda rng: gl.toys.look_elsewhere(
        line(), {"height": 0}, {"position": (0, 19)}, n=100, rng=rng
    ),
    "NullDistribution": lambda rng: gl.toys.null_distribution(one_bin(), NULL, n=30, rng=rng),
    "TailProbability": lambda rng: gl.toys.tail_probability(one_bin(24), NULL, n=400, rng=rng),
    "ToyCoverage": lambda rng: gl.toys.coverage(one_bin(), "signal", [3, 8], n=20, rng=rng),
}
CALLS |= {name: lambda call=call: call(1) for name, call in TOYS.items()}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, call in CALLS.items():
        if not (FOLDER / f"{name}.json").exists():
            gl.save(call(), FOLDER / f"{name}.json")
