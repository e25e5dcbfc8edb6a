"""What each band of the flux points rests on."""

from functools import partial

import numpy as np
import pytest
from iminuit import Minuit
from iminuit.cost import NormalConstraint
from pytest import approx
from scipy import stats

import gammalike as gl

POWER_LAW = gl.spectra.power_law
OCTAVES = gl.Response([1, 2, 4, 8, 16], exposure=1e13)
ON, OFF = [210, 80, 27, 6], [150, 60, 21, 9]
START = {"amplitude": 1e-11, "index": 2}


def test_an_uncertain_background_is_in_every_number():
    b = np.array([20000, 7000, 2500, 900.0])
    scale = gl.Normal(1, 0.03)
    cost = gl.OnOff(np.round(1.03 * b), 5 * b, 0.2, OCTAVES, POWER_LAW, background_scale=scale)
    fit = gl.fit(cost, START, fixed={"index": 2.5})
    points, ends = gl.flux_points(fit, [1, 16]), gl.interval(fit, "amplitude")
    found = np.r_[points.flux, points.flux_errp, points.flux_limit] * 4**2.5
    expected = ends.best, ends.upper - ends.best, gl.upper_limit(fit, "amplitude").value
    assert found == approx(expected, rel=2e-3, abs=0)
    assert points.ts[0] == approx(gl.wilks(fit, {"amplitude": 0}).ts, abs=1e-3)
    with pytest.raises(ValueError, match="share an uncertain background"):
        gl.flux_points(fit, [1, 2, 4, 16]).cost(POWER_LAW)


def test_an_uncertain_efficiency_is_in_the_limits_alone():
    efficiency = gl.LogNormal(0.8, 0.3)
    known, uncertain = (
        gl.flux_points(
            gl.fit(gl.OnOff(ON, OFF, 0.2, OCTAVES, POWER_LAW, efficiency=e), START), OCTAVES.edges
        )
        for e in (0.8, efficiency)
    )
    assert uncertain.flux_errp == approx(known.flux_errp, rel=1e-3, abs=0)
    limits = [gl.Counting(ON, OFF, 0.2, efficiency=e).upper_limit() for e in (0.8, efficiency)]
    assert uncertain.flux_limit / known.flux_limit == approx(
        limits[1].value / limits[0].value, 1e-3
    )
    assert known.profile_limit / known.flux_limit == approx(
        limits[0].profile / limits[0].value, 1e-3
    )


@pytest.mark.parametrize("end", [1.9, 2.5])
def test_a_shape_that_vanishes_gives_way_to_a_power_law(end):
    def ending(energy, amplitude):
        return np.where(energy < end, amplitude * energy**-2.7, 0)

    def points_of(model, **options):
        cost = gl.OnOff([210, 32, 4, 2], OFF, 0.2, OCTAVES, model)
        return gl.flux_points(gl.fit(cost, {"amplitude": 1e-11}, **options), [1, 4, 16])

    points, plain = points_of(ending), points_of(POWER_LAW, fixed={"index": 2})
    assert list(points.index) == [2, 2] and np.isnan(plain.index).all()
    assert np.r_[points.flux, points.flux_limit] == approx(
        np.r_[plain.flux, plain.flux_limit], 1e-3, 0
    )
    assert "power law of index 2" in repr(points)


def test_limits_of_a_faint_curved_source_cover():
    response = gl.Response(np.geomspace(0.3, 30, 13), 1e13)
    background = -60 * np.diff(response.edges**-1.7)
    truth = {"amplitude": 6e-13, "alpha": 2.2, "beta": 0.1}
    model, rng = gl.spectra.log_parabola, np.random.default_rng(1)
    limits = {"alpha": (-5, 10), "beta": (-1, 10)}
    ratios = []
    for counts in rng.poisson(response.fold(model, *truth.values()) + background, (12, 12)):
        fit = gl.fit(gl.CStat(counts, response, model, background=background), truth, limits=limits)
        points = gl.flux_points(fit, response.edges[::4])
        ratios.append(points.flux_limit / model(points.energy, *truth.values()))
    assert np.min(ratios) > 0.2 and np.mean(np.less(ratios, 1)) < 0.15


def test_a_band_without_data_spares_the_others():
    fit = gl.fit(gl.OnOff(ON, OFF, 0.2, OCTAVES, POWER_LAW, mask=[True, False, True, True]), START)
    points = gl.flux_points(fit, [1, 2, 4, 8, 16, 32])
    assert points.has_data.tolist() == [True, False, True, True, False]
    assert np.isnan(points.flux[[1, 4]]).all() and not points.is_limit[[1, 4]].any()
    assert points.flux[2:4] == approx(gl.flux_points(fit, [4, 8, 16]).flux, abs=0)
    assert "no data" in repr(points)
    narrow = gl.flux_points(fit, [1, 1.9, 4.2, 16])
    assert list(narrow.e_min[1:]) == list(narrow.e_max[:-1])
    assert gl.fit(points.cost(POWER_LAW), START).values[1] == approx(fit.values[1], abs=0.01)
    gl.plot.spectrum(fit, points)


def test_runs_with_amplitudes_of_their_own():
    def run(amplitude, exposure, name):
        response = gl.Response(OCTAVES.edges, exposure)
        n_on = response.fold(POWER_LAW, amplitude, 2.5) + 0.2 * np.array(OFF)
        return gl.OnOff(n_on, OFF, 0.2, response, POWER_LAW, name=[name, "index"])

    cost = run(1e-11, 3e13, "low") + run(5e-11, 1e13, "high")
    fit = gl.fit(cost, {"low": 1e-11, "high": 1e-11, "index": 2})
    for model, amplitude in [
        (None, 2e-11),
        (lambda e, high, index: POWER_LAW(e, high, index), 5e-11),
    ]:
        points = gl.flux_points(fit, [1, 4, 16], model)
        assert points.flux == approx(POWER_LAW(points.energy, amplitude, 2.5), rel=1e-3, abs=0)
        again = gl.fit(points.cost(POWER_LAW), START)
        assert list(again.values) == approx([amplitude, 2.5], rel=2e-3, abs=0)


def test_published_points_play_no_part():
    energy = np.array([0.1, 0.3])
    published = gl.Chi2(energy, POWER_LAW(energy, 4e-11, 2.5), [2e-9, 1e-10], POWER_LAW)
    fit = gl.fit(gl.OnOff(ON, OFF, 0.2, OCTAVES, POWER_LAW) + published, START)
    alone = gl.fit(fit.cost[0], START, fixed={"index": fit.values["index"]})
    joint, expected = (gl.flux_points(f, [1, 4, 16]) for f in (fit, alone))
    assert joint.flux == approx(expected.flux, rel=1e-4, abs=0) and "Chi2" in repr(joint)


def source(energy, amplitude):
    return POWER_LAW(energy, amplitude, 1.8)


def both(energy, amplitude, level):
    return source(energy, amplitude) + POWER_LAW(energy, level, 3.2)


def two_components(counts, **options):
    cost = gl.CStat(counts, OCTAVES, both, background=2, **options)
    return gl.fit(cost, {"amplitude": 2e-11, "level": 2e-11})


@pytest.mark.parametrize("efficiency", [1, gl.LogNormal(1, 0.2)])
def test_the_other_component_is_profiled_with_all_the_data(efficiency):
    counts = np.array([215, 80, 25, 15])
    points = gl.flux_points(two_components(counts, efficiency=efficiency), OCTAVES.edges, source)
    own, other = OCTAVES.fold(both, 1e-11, 0), OCTAVES.fold(both, 0, 1e-11)

    def cost(point, outside, level, k):
        means = np.where(np.arange(4) == k, point, outside) * own + level * other + 2
        return gl.cstat(counts, np.maximum(means, 1e-9)).sum()

    for k in range(4):
        minuit = Minuit(cost, 1, 1, 4, k).fixto("k", k)
        minuit.limits["point"] = 0, None
        found = minuit.migrad().minos("point")
        best, errors = found.values[0], found.merrors["point"]
        ours = np.array([points.flux, points.flux_errp, points.flux_errn])[:, k]
        expected = best, errors.upper, -errors.lower
        assert ours / source(points.energy[k], 1e-11) == approx(expected, abs=0.02 * errors.upper)
        lowest = minuit.fval
        assert points.ts[k] == approx(minuit.fixto("point", 0).migrad().fval - lowest, abs=0.01)
    assert "level: profiled" in repr(points)
    with pytest.raises(ValueError, match="share an uncertain background or component"):
        points.cost(POWER_LAW)


def test_a_fixed_component_is_a_known_background():
    counts = OCTAVES.fold(both, 1e-11, 5e-11) + 2
    fit = gl.fit(two_components(counts), fixed={"level": 5e-11})
    points = gl.flux_points(fit, OCTAVES.edges, source)
    assert points.flux == approx(source(points.energy, 1e-11), rel=1e-3, abs=0)
    known = gl.Counting(counts, background=2 + OCTAVES.fold(both, 0, 5e-11))
    assert points.ts == approx(known.significance() ** 2, rel=1e-3)


def absorbed(energy, amplitude, index, depth):
    return POWER_LAW(energy, amplitude, index) * np.exp(-depth * energy**0.8)


@pytest.mark.parametrize("truth", [5e-11, 3e-13], ids=["bright", "shapeless"])
def test_a_spectrum_behind_absorption(truth):
    n_on = OCTAVES.fold(absorbed, truth, 2, 0.4) + 0.2 * np.array(OFF)
    fit = gl.fit(gl.OnOff(n_on, OFF, 0.2, OCTAVES, absorbed), START, fixed={"depth": 0.4})
    points = gl.flux_points(fit, OCTAVES.edges, POWER_LAW)
    assert points.flux == approx(POWER_LAW(points.energy, truth, 2), rel=0.01, abs=0)
    assert points.ts == approx(gl.li_ma(n_on, OFF, 0.2) ** 2, abs=1e-3)
    again = gl.fit(points.cost(POWER_LAW), START, fixed={"index": 2})
    assert again.values["amplitude"] == approx(truth, rel=0.02, abs=0)


def test_an_uncertain_factor_before_the_spectrum_is_in_every_number():
    def calibrated(energy, amplitude, index, factor):
        return factor * POWER_LAW(energy, amplitude, index)

    cost = gl.OnOff(ON, OFF, 0.2, OCTAVES, calibrated) + NormalConstraint("factor", 0.8, 0.08)
    fit = gl.fit(cost, START | {"factor": 1}, fixed={"index": 2.5})
    points, ends = gl.flux_points(fit, [1, 16], POWER_LAW), gl.interval(fit, "amplitude")
    found = np.r_[points.flux, points.flux_errp, points.flux_errn] * 4**2.5
    expected = ends.best, ends.upper - ends.best, ends.best - ends.lower
    assert found == approx(expected, rel=0.05, abs=0)  # the factor is taken as log-normal


def test_a_factor_between_instruments_is_measured_by_all_the_data():
    def second(energy, amplitude, index, factor):
        return factor * POWER_LAW(energy, amplitude, index)

    small = gl.Response(OCTAVES.edges, exposure=1e13 / 30)
    shape = np.array([small.fold(POWER_LAW, 1e-9, 2), OCTAVES.fold(POWER_LAW, 1e-9, 2)])
    counts = shape * [[1], [1.3]]
    cost = gl.CStat(counts[0], small, POWER_LAW) + gl.CStat(counts[1], OCTAVES, second)
    fit = gl.fit(cost, amplitude=1e-9, factor=1, fixed={"index": 2})
    points = gl.flux_points(fit, [1, 2, 16], POWER_LAW)

    def by_hand(inside, outside, factor):
        mean = shape * [inside, outside, outside, outside] * [[1], [factor]]
        return 2 * np.sum(mean - counts * np.log(mean))

    exact = Minuit(by_hand, 1, 1, 1.3).migrad().minos("inside").merrors["inside"]
    assert points.flux_errp[0] / points.flux[0] == approx(exact.upper, rel=0.01)


def test_a_free_calibration_shrinks_no_error_of_absorbed_points():
    def second(energy, amplitude, index, depth, factor):
        return factor * absorbed(energy, amplitude, index, depth)

    counts = OCTAVES.fold(absorbed, 1e-9, 2, 0.2)
    cost = gl.CStat(counts, OCTAVES, absorbed) + gl.CStat(counts, OCTAVES, second)
    start = {"amplitude": 1e-9, "index": 2, "depth": 0.2, "factor": 1}
    fits = gl.fit(cost, start), gl.fit(cost, start, fixed={"factor": 1})
    free, held = (gl.flux_points(fit, [1, 16], POWER_LAW).flux_errp[0] for fit in fits)
    assert held < free < 1.5 * held


def test_an_uncertain_energy_scale_is_in_the_limits():
    cost = gl.OnOff(ON, OFF, 0.2, OCTAVES, POWER_LAW, energy_scale=gl.LogNormal(1, 0.15))
    fit = gl.fit(cost, START, fixed={"index": 2.5})
    limit = gl.flux_points(fit, [1, 16]).flux_limit[0] * 4**2.5
    assert limit == approx(gl.upper_limit(fit, "amplitude").value, rel=2e-3, abs=0)


@pytest.mark.parametrize("has_migration", [False, True])
def test_event_lists_get_points(has_migration):
    response = smeared() if has_migration else gl.Response([0.3, 1, 10], exposure=[5e12, 1e13])
    empty = gl.UnbinnedOnOff([], [], 0.2, response, POWER_LAW, lambda e, b: b / e**2)
    truth = {"amplitude": 2e-11, "index": 2.4, "b": 300}
    fit = gl.fit(gl.toys.asimov(empty, truth), truth)
    points = gl.flux_points(fit, [0.3, 0.7, 3, 10])
    assert points.flux == approx(POWER_LAW(points.energy, 2e-11, 2.4), rel=0.02, abs=0)
    assert points.ts.sum() == approx(gl.wilks(fit, {"amplitude": 0}).ts, rel=0.05)


def test_bands_of_their_own_accord_follow_the_model_and_not_the_counts():
    response = gl.Response(np.geomspace(0.3, 30, 41), exposure=2e13)
    means = response.fold(POWER_LAW, 1e-11, 2.5) + 6

    def points_of(counts):
        cost = gl.CStat(counts, response, POWER_LAW, background=6)
        return gl.flux_points(gl.fit(cost, fixed={"amplitude": 1e-11, "index": 2.5}), min_sigma=4)

    expected = points_of(means)
    assert np.all(expected.ts[:-1] >= 16) and expected.ts[-1] < 16 and len(expected.ts) > 10
    assert [expected.e_min[0], expected.e_max[-1]] == approx([0.3, 30])
    assert list(expected.e_min[1:]) == list(expected.e_max[:-1])
    assert list(points_of(np.random.default_rng(1).poisson(means)).e_min) == list(expected.e_min)


def test_spectra_of_different_shapes_need_a_model():
    cost = gl.OnOff(ON, OFF, 0.2, OCTAVES, POWER_LAW)
    other = gl.OnOff(ON[::-1], OFF, 0.2, OCTAVES, partial(POWER_LAW, reference=2), name=["a", "g"])
    with pytest.raises(ValueError, match="pass one of them as model="):
        gl.flux_points(gl.fit(cost + other, START | {"a": 1e-11, "g": 1}), [1, 4, 16])


def smeared():
    edges, true = np.geomspace(0.3, 10, 25), np.geomspace(0.1, 30, 61)
    migration = np.diff(
        stats.norm.cdf(np.log(edges / np.sqrt(true[1:] * true[:-1])[:, None]) / 0.35)
    )
    return gl.Response(
        edges, 1e13 / (1 + (0.4 / true[1:]) ** 3), true_edges=true, migration=migration
    )


@pytest.mark.parametrize("factor", [1, 1e-3, 1e3])
def test_a_fit_to_the_points_is_the_folded_fit(factor):
    """The points come from a power law, which does not fit."""
    response, model = smeared(), gl.spectra.log_parabola
    truth = {"amplitude": 5e-11, "alpha": 2.7, "beta": 0.3}
    counts = response.fold(model, *truth.values()) + 1
    folded = gl.fit(gl.CStat(counts, response, model, background=1), truth)
    straight = gl.fit(gl.CStat(counts, response, POWER_LAW, background=1), START)
    cost = gl.flux_points(straight, response.edges[::3]).cost(model)
    fit = gl.fit(cost, {"amplitude": 5e-11 * factor, "alpha": 2, "beta": 0})
    assert np.all(np.abs(fit.values - folded.values) < 0.05 * folded.errors)
    assert np.all((0.99 * folded.errors < fit.errors) & (fit.errors < 1.1 * folded.errors))
    assert gl.wilks(fit, {"beta": 0}).ts == approx(gl.wilks(folded, {"beta": 0}).ts, rel=0.15)


def test_a_gaussian_background():
    cost = gl.PGStat(ON, [30, 12, 4, 2], [3, 2, 1, 0.5], OCTAVES, POWER_LAW)
    points = gl.flux_points(gl.fit(cost, START), OCTAVES.edges)
    counts = gl.Counting(ON, background=gl.Normal([30, 12, 4, 2], [3, 2, 1, 0.5]))
    assert points.ts == approx(counts.significance() ** 2, rel=1e-4)
