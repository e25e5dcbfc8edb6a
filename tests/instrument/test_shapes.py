"""Tabulated and expensive models: few calls, right values, and no memory."""

import pickle

import numpy as np
import pytest
from scipy.special import ndtr

import gammalike as gl
from gammalike.fitting.objective import Objective
from gammalike.fitting.probing import probed

EDGES = np.geomspace(0.3, 30, 13)
KNOTS = np.geomspace(1e-3, 1, 40)
PHOTONS = KNOTS**-1.5 * np.exp(-5 * KNOTS) * (1 - KNOTS)
DEPTH = np.geomspace(0.1, 100, 60), 0.5 * np.geomspace(0.1, 100, 60) ** 0.6


def table(e, mass=20.0):
    return np.interp(e / mass, KNOTS, PHOTONS)


def line(e, mean=3.217):
    return gl.spectra.gaussian_line(e, 1.0, mean, 1e-3)


def dark_matter(e, a, mass):
    return a * table(e, mass)


def absorbed(e, a, index):
    return a * e**-index * np.exp(-np.interp(e, *DEPTH))


def cost_of(model, counts=None, **options):
    counts = np.ones(12) if counts is None else counts
    return gl.CStat(counts, gl.Response(EDGES), model, **options)


def by_brute_force(model, args):
    e = np.geomspace(EDGES[:-1], EDGES[1:], 20_001)
    return np.trapezoid(model(e, *args), e, axis=0)


def counted(model):
    sizes = []

    def wrapper(e, *args):
        sizes.append(e.size)
        return model(e, *args)

    return wrapper, sizes


MODELS = {
    "linear": (lambda e, a: a * table(e), [(1e-26,), (3.0,), (0.0,), (-2.0,), (1.0,)]),
    "log10": (lambda e, a: 10**a * table(e), [(-26.0,), (1.0,), (2.5,)]),
    "ln": (lambda e, a: np.exp(a) * table(e), [(-60.0,), (0.0,), (2.5,)]),
    "clipped": (lambda e, a: min(abs(a), 50) * table(e), [(1.0,), (-3.0,), (70.0,), (2.0,)]),
    "line": (lambda e, a: a * line(e), [(1e-12,), (5.0,)]),
    "faint line beside": (lambda e, a: a * table(e) + 1e-14 * line(e), [(1.0,), (1e-14,), (0.0,)]),
    "step": (lambda e, cut: 1.0 * (e < 3 * cut), [(1.0,), (1.001,), (2.0,)]),
    "mass": (dark_matter, [(1.0, 20.0), (2.0, 20.0), (2.0, 20.01), (1e-9, 0.1), (3.0, 7.0)]),
    "line out of sight": (
        lambda e, a, b, log_mean: a * table(e) + b * line(e, 10 ** (log_mean + 2)),
        [(1.0, 1e-14, -1.5), (1e-14, 1e-14, -1.5), (1e-14, 2e-14, -1.5), (2.0, 1.0, -1.2)],
    ),
    "absorbed": (absorbed, [(1.0, 2.0), (2.0, 2.0), (2.0, 3.5)]),
}
KINKS_STAY = {"absorbed", "line out of sight"}  # while the shape changes, so they are not resolved


@pytest.mark.parametrize("name", MODELS)
def test_values_are_right_and_the_same_in_any_order(name):
    model, points = MODELS[name]
    used = cost_of(model)
    for args in points + points[::-1]:
        found = used.signal(args)
        np.testing.assert_array_equal(found, cost_of(model).signal(args))
        expected = by_brute_force(model, args)
        # The trapezoids miss a step by half their width.
        atol = {"step": 1e-4}.get(name, 1e-6) * np.abs(expected).max()
        np.testing.assert_allclose(
            found, expected, rtol=1e-4 if name in KINKS_STAY else 2e-6, atol=atol
        )


@pytest.mark.parametrize("name", ["linear", "log10", "clipped", "mass", "absorbed"])
def test_a_batch_gives_each_row(name):
    model, points = MODELS[name]
    cost = cost_of(
        np.vectorize(model) if name == "clipped" else model, name=list("ab")[: len(points[0])]
    )
    amplitudes = np.array([args[0] for args in points])
    others = points[0][1:]
    expected = [cost.signal([a, *others]) for a in amplitudes]
    np.testing.assert_allclose(cost.signal([amplitudes[:, None], *others]), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "start", "fixed"),
    [(lambda e, a: a * table(e), {"a": 1}, {}), (dark_matter, {"a": 1}, {"mass": 20})],
)
def test_a_shape_that_does_not_change_is_folded_once(model, start, fixed):
    folded = by_brute_force(table, ())
    counts = np.random.default_rng(1).poisson(0.1 * folded + 2)
    model, sizes = counted(model)
    fit = gl.fit(cost_of(model, counts, background=2, name=[*start, *fixed]), start, fixed=fixed)
    assert fit.signals == ("a",)
    sizes.clear()
    limit = gl.upper_limit(fit, "a").value
    gl.profile(fit, "a")
    assert max(sizes) <= 48
    by_hand = gl.fit(gl.CStat(counts, folded, lambda x, a: a * x, background=2), start)
    assert limit == pytest.approx(gl.upper_limit(by_hand, "a").value, rel=1e-5)


def test_kinks_that_stay_take_one_call_within_a_fit():
    model, sizes = counted(absorbed)
    objective, _ = probed(Objective.of(cost_of(model, name=["a", "index"])), np.array([1.0, 2.0]))
    sizes.clear()
    with objective.in_use():
        objective(np.array([2.0, 2.7]))
    assert len(sizes) == 1


def test_kinks_are_resolved_when_the_counts_would_show_them():
    found = cost_of(absorbed).signal([1e13, 2.0])
    np.testing.assert_allclose(found, by_brute_force(absorbed, (1e13, 2.0)), rtol=2e-6, atol=1e6)


def test_a_break_among_kinks_that_stay_is_resolved():
    def model(e, log_break):
        return absorbed(e, 1, 2) * np.minimum(1, (e / 10**log_break) ** -0.3)

    # Without the kinks' own error, which is the same for both and cancels.
    found, expected = (
        fold([0.31]) / fold([0.30])
        for fold in (cost_of(model).signal, lambda a: by_brute_force(model, a))
    )
    np.testing.assert_allclose(found, expected, rtol=2e-6)


def test_a_function_that_was_changed_is_folded_again():
    settings = {"mean": 3.217}
    cost = cost_of(lambda e, a: a * line(e, settings["mean"]), background=1)
    cost(1.0)
    settings["mean"] = 7.1
    cost.counts = np.ones(12) + 9 * np.diff(ndtr((EDGES - 7.1) / 1e-3))
    assert gl.fit(cost, {"a": 0}).values["a"] == pytest.approx(9, abs=1e-3)
    fit = gl.fit(cost, {"a": 1})
    settings["mean"] = 1.1
    with pytest.raises(ValueError, match="have changed"):
        gl.upper_limit(fit, "a")


def test_an_uncertain_energy_scale_and_a_copy():
    cost = cost_of(dark_matter, energy_scale=gl.Normal(1, 0.1))
    for k in (1.0, 1.07):
        expected = by_brute_force(dark_matter, (2 / k, 20 * k))
        found = cost.signal([2.0, 20.0, k])
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * expected.max())
        np.testing.assert_array_equal(
            pickle.loads(pickle.dumps(cost)).signal([2.0, 20.0, k]), found
        )
