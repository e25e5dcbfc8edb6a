"""Sparse and summed responses, modelled backgrounds, and spectra with Gaussian errors."""

import numpy as np
import pytest
import scipy
from iminuit import Minuit
from pytest import approx

import gammalike as gl

PL = gl.spectra.power_law
EDGES = np.geomspace(1, 100, 21)
START = {"amplitude": 1e-11, "index": 2.5}


def integrals(edges, amplitude, index):
    return amplitude * np.diff(edges ** (1 - index)) / (1 - index)


@pytest.mark.parametrize("size", [30, 3000])
def test_a_sparse_response_gives_what_the_dense_one_does(size):
    edges = np.geomspace(1, 10, size + 1)
    matrix = scipy.sparse.diags_array([0.2, 0.7, 0.1], offsets=[-2, 0, 1], shape=(size, size))
    rng = np.random.default_rng(1)
    counts = rng.poisson(1e14 * integrals(edges, 3e-11, 2) @ matrix + 0.5), rng.poisson(0.5, size)
    found = []
    for migration in matrix, matrix.toarray():
        response = gl.Response(edges, 1e14, migration=migration)
        cost = gl.OnOff(*counts, 1, response, PL, mask=np.arange(size) > 3)
        fit = gl.fit(cost + cost, START)
        found.append([*fit.values, *fit.errors, *gl.flux_points(fit, [1.5, 3, 10]).flux])
    assert found[0] == approx(found[1], rel=1e-5, abs=0)


def test_responses_add_up_on_different_true_bins():
    rng = np.random.default_rng(1)
    parts = [gl.Response(EDGES, rng.uniform(1, 2, 20))]
    for true in np.geomspace(0.5, 200, 38), np.linspace(3, 50, 8):
        size = len(true) - 1
        parts.append(
            gl.Response(EDGES, rng.random(size), true_edges=true, migration=rng.random((size, 20)))
        )
    assert sum(parts).fold(PL, 3, 2.2) == approx(sum(part.fold(PL, 3, 2.2) for part in parts))
    assert (parts[0] + parts[0]).migration is None
    with pytest.raises(ValueError, match="same edges"):
        parts[0] + gl.Response(2 * EDGES)


def hadrons(energy, rate, slope):
    return rate * energy**-slope


def on_and_off(n_on, n_off):
    on = gl.CStat(n_on, gl.Response(EDGES, 1e13), PL, background=hadrons, background_scale=0.2)
    return on + gl.CStat(n_off, gl.Response(EDGES), hadrons)


def test_a_background_is_fitted_to_on_and_off_counts_together():
    rng = np.random.default_rng(1)
    off = integrals(EDGES, 600, 2.7)
    n_on, n_off = rng.poisson(integrals(EDGES, 100, 2) + 0.2 * off), rng.poisson(off)

    def plain(signal, index, rate, slope):
        mean = integrals(EDGES, rate, slope)
        return np.sum(
            gl.cstat(n_on, integrals(EDGES, signal, index) + 0.2 * mean) + gl.cstat(n_off, mean)
        )

    minuit = Minuit(plain, 100, 2.1, 600, 2.7).migrad().hesse()
    start = START | {"rate": 100, "slope": 2}
    fit = gl.fit(on_and_off(n_on, n_off), start, limits={"rate": (0, None)})
    units = np.array([1e13, 1, 1, 1])
    assert fit.values * units == approx(np.array(minuit.values), rel=1e-3)
    assert fit.errors * units == approx(np.array(minuit.errors), rel=0.01)
    assert fit.signals == ("amplitude",)
    assert gl.integral_flux(fit, 1, 100).value == approx(
        integrals(EDGES, *fit.values[:2]).sum(), abs=0, rel=1e-4
    )
    assert gl.toys.estimates(fit, n=500, rng=1).pull_width["index"] == approx(1, abs=0.1)
    assert gl.plot.counts(fit, 0).lines
    with pytest.raises(TypeError, match="no model"):
        gl.summed(fit.cost)


def test_flux_points_profile_the_background():
    off = integrals(EDGES, 600, 2.7)
    cost = on_and_off(integrals(EDGES, 100, 2) + 0.2 * off, off)
    start = {"amplitude": 1e-11, "rate": 100, "slope": 2}
    fit = gl.fit(cost, start, fixed={"index": 2})
    points = gl.flux_points(fit, [1, 100])
    assert points.flux == approx(PL(points.energy, 1e-11, 2), rel=1e-3, abs=0)
    assert points.ts == approx([gl.wilks(fit, {"amplitude": 0}).ts], rel=1e-3)


def test_a_background_model_beside_plain_counts():
    x = np.linspace(-3, 3, 13)
    cost = gl.CStat(
        20 * np.exp(-(x**2)) + 5 + x,
        x,
        lambda x, a: a * np.exp(-(x**2)),
        background=lambda x, b, c: b + c * x,
    )
    fit = gl.fit(cost, {"a": 1, "b": 1, "c": 0})
    assert list(fit.values) == approx([20, 5, 1], rel=1e-3) and fit.signals == ("a",)
    assert cost.prediction(fit.values) == approx(cost.counts, rel=1e-3)
    with pytest.raises(ValueError, match="background_name"):
        gl.CStat([1], [1], lambda x, a: a, background=lambda x, a: a)


def test_chi2_folds_a_flux():
    rng = np.random.default_rng(1)
    migration, keep = rng.random((20, 20)) / 10, np.arange(20) != 4
    y = rng.normal(integrals(EDGES, 100, 2) @ migration, 0.3)
    cost = gl.Chi2(gl.Response(EDGES, 1e13, migration=migration), y, 0.3, PL, mask=keep)
    expected = integrals(EDGES, 120, 2.2) @ migration
    assert cost.prediction([1.2e-11, 2.2]) == approx(expected)
    assert cost(1.2e-11, 2.2) == approx(np.sum(((y - expected) / 0.3)[keep] ** 2))
    fit = gl.fit(cost, START)
    assert gl.goodness_of_fit(fit).ndof == 17 and gl.plot.counts(fit).lines
    assert gl.toys.estimates(fit, n=500, rng=1).pull_width["amplitude"] == approx(1, abs=0.1)


def test_the_band_function():
    energy = np.geomspace(10, 1e4, 200)
    alpha, beta, cutoff = -0.8, -2.4, 300 / 1.2
    joint = (alpha - beta) * cutoff
    low = (energy / 100) ** alpha * np.exp(-energy / cutoff)
    high = (joint / 100) ** (alpha - beta) * np.exp(beta - alpha) * (energy / 100) ** beta
    assert gl.spectra.band(energy, 2, alpha, beta, 300) == approx(
        2 * np.where(energy < joint, low, high)
    )
    response = gl.Response(np.geomspace(10, 1e4, 61), 1e3)
    cost = gl.CStat(
        response.fold(gl.spectra.band, 0.1, alpha, beta, 300), response, gl.spectra.band
    )
    fit = gl.fit(cost, {"amplitude": 0.01, "alpha": -1, "beta": -3, "e_peak": 100})
    assert list(fit.values) == approx([0.1, alpha, beta, 300], rel=1e-3)


def test_several_energy_ranges():
    spectrum = gl.Spectrum(np.ones(5), gl.Response([1, 2, 3, 4, 5, 6]))
    assert spectrum.channels([(1, 2), (3.5, np.inf)]).tolist() == [True, False, False, True, True]


@pytest.mark.parametrize("empty", [0, 1, 2])
def test_a_run_without_good_channels_adds_only_its_name(empty):
    response, on = gl.Response(EDGES, 1e13), integrals(EDGES, 300, 2.2) + 8
    runs = [
        gl.Spectrum(on, response, np.full(20, k != empty), 40, 0.2, name=f"run {k}")
        for k in range(3)
    ]
    fit = gl.fit(sum(run.cost(PL) for run in runs), START)
    assert list(fit.values) == approx([3e-11, 2.2], rel=1e-3, abs=0) and fit.ndof == 38
    assert fit.notes == (f"run {empty}: left out, as it has no good channel",)
    assert gl.flux_points(fit, [1, 100]).norm == approx([1], rel=1e-3)
    assert gl.goodness_of_fit(fit, "toys", n=20, rng=1).p_value > 0.5
    with pytest.raises(ValueError, match=f"run {empty}: left out"):
        gl.fit(runs[empty].cost(PL), START)


@pytest.mark.parametrize("fixed", [{}, {"b": 10}])
def test_a_background_function_is_never_left_out(fixed):
    function = (lambda x, b: b + 0 * x) if fixed else (lambda x: 10 + 0 * x)
    costs = [gl.CStat([12], [1.0], lambda x, s: s + 0 * x, background=b) for b in (function, 10)]
    fit, known = gl.fit(costs[0], s=1, fixed=fixed), gl.fit(costs[1], s=1)
    assert gl.upper_limit(fit, "s").value == approx(gl.upper_limit(known, "s").value, rel=1e-3)
    rows = gl.fit_each([costs[0]] * 2, s=1, fixed=fixed)
    assert rows.values["s"] == approx([2, 2], abs=1e-3)
    with pytest.raises(ValueError, match="feldman-cousins"):
        gl.upper_limit(fit, "s", method="feldman-cousins")
    with pytest.raises(TypeError, match="no model"):
        gl.summed(costs[0])


def test_responses_in_dates_keep_their_narrow_bins():
    edges = 55000 + np.array([0, 1, 1.02, 1.04, 2])
    one = gl.Response(edges, [1, 100, 100, 1], migration=np.eye(4))
    assert (one + one).fold(lambda t, rate: rate + 0 * t, 1) == approx([2, 4, 4, 1.92])
    with pytest.raises(ValueError, match="same edges"):
        gl.Response([5e8, 5e8 + 300]) + gl.Response([5e8 + 300, 5e8 + 600])


def test_options_of_events_that_contradict_each_other():
    with pytest.raises(ValueError, match="gti"):
        gl.Unbinned([1], lambda t, a: a + 0 * t, (0, 9), gti=[(0, 2)], integral=lambda a: 9 * a)
    with pytest.raises(ValueError, match="not extended"):
        gl.Unbinned([1], lambda x, a: a + x[0], (0, 9), given=[2], extended=True)


def test_a_line_in_what_is_given():
    rng = np.random.default_rng(1)
    energy, x = rng.uniform(2, 10, 2000), rng.random(2000)

    def line(energy):
        return np.exp(-0.5 * ((energy - 6.4) / 0.04) ** 2)

    cost = gl.Unbinned(x, lambda x, a: 1 + a * line(x[1]) * x[0], (0, 1), given=energy)
    assert cost(2) == approx(-2 * np.log((1 + 2 * line(energy) * x) / (1 + line(energy))).sum())


def test_pairs_of_quantities():
    from astropy import units as u

    spectrum = gl.Spectrum([1, 2, 3], gl.Response([1, 2, 3, 4]), energy_unit="keV")
    ranges = [(1 * u.keV, 2 * u.keV), (3000 * u.eV, 4 * u.keV)]
    assert spectrum.channels(ranges).tolist() == [True, False, True]
    with pytest.raises(ValueError, match="3000, 4000"):
        spectrum.channels([(1, 2), (3000, 4000)])
    gti = [(0 * u.s, 1 * u.min)]
    cost = gl.Unbinned([1, 2, 7], lambda t, rate: rate + 0 * t, (0 * u.s, 100 * u.s), gti=gti)
    assert gl.fit(cost, rate=1).values["rate"] == approx(3 / 60, rel=1e-3)
    kev = {"e_peak": 200 * u.keV, "reference": 100 * u.keV}
    assert gl.spectra.band(100 * u.keV, 1, -1, -2.5, **kev) == approx(np.exp(-0.5))


def test_an_index_beyond_the_data_leaves_the_flux_points_their_shape():
    response = gl.Response(np.geomspace(8, 900, 31), 1e3)
    truth = {"amplitude": 0.02, "alpha": -0.7, "beta": -9, "e_peak": 600}
    cost = gl.CStat(response.fold(gl.spectra.band, *truth.values()), response, gl.spectra.band)
    points = gl.flux_points(gl.fit(cost, truth, search=False), [8, 100, 900])
    assert points.flux == approx(gl.spectra.band(points.energy, **truth), rel=1e-3)
