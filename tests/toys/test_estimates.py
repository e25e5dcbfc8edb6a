import numpy as np
import pytest
from iminuit.cost import NormalConstraint

import gammalike as gl
from tests.toys.cases import X, power_law_fit


def test_estimates_of_a_linear_fit():
    fit = gl.fit(
        gl.Chi2(X, 2 + X, 0.5, lambda x, a, b: a + b * x, efficiency=gl.Normal(1, 0.01)),
        {"a": 1, "b": 1},
    )
    toys = gl.toys.estimates(fit, n=5000, rng=1)
    assert np.all(np.abs(toys.bias) < 4 * toys.bias_error)
    np.testing.assert_allclose(toys.spread, fit.errors, rtol=0.04)
    np.testing.assert_allclose(toys.pull_width, 1, atol=0.04)
    np.testing.assert_allclose(np.median(toys.errors["b"]), fit.errors["b"], rtol=0.01)


def test_estimates_show_the_known_bias_of_an_index():
    cost = gl.Unbinned(
        np.exp(np.linspace(0.1, 0.9, 5)), lambda e, index: e**-index, (1, np.inf), extended=False
    )
    toys = gl.toys.estimates(gl.fit(cost, {"index": 2}), n=300, rng=1)
    assert abs(toys.bias["index"] - 2 / 4) < 3 * toys.bias_error["index"]  # (index - 1) / (n - 1)
    assert toys.errors["index"] == pytest.approx((toys.values["index"] - 1) / 5**0.5, rel=0.02)


@pytest.mark.parametrize("rows", [30, 100])
def test_errors_see_past_the_kinks_of_a_table(rows):
    fractions = np.geomspace(1e-3, 1, rows)
    photons = fractions**-1.5 * np.exp(-7.8 * fractions)

    def model(energy, amplitude, mass):
        return amplitude * np.interp(energy / mass, fractions, photons, right=0) / mass

    cost = gl.CStat(np.ones(20), gl.Response(np.geomspace(0.2, 20, 21), 1e3), model, background=20)
    truth = {"amplitude": 1, "mass": 10}
    fit = gl.fit(gl.toys.asimov(cost, truth), truth, limits={"mass": (3, 30)})
    toys = gl.toys.estimates(fit, n=300, rng=1)
    assert toys.notes == ()
    np.testing.assert_allclose(toys.pull_width, 1, atol=0.15)
    usual = np.percentile(toys.errors["mass"], [10, 50, 90])
    np.testing.assert_allclose(usual, fit.errors["mass"], rtol=0.2)


def test_errors_in_a_bent_valley():
    x = np.geomspace(1, 10, 15)
    logs = np.log(x / 0.01)  # so far from the data, the toys' amplitudes span decades
    cost = gl.CStat(9 * x**-2, logs, lambda u, norm, index: norm * np.exp(-index * u))
    fit = gl.fit(cost, {"norm": 9e4, "index": 2}, limits={"norm": (0, None)})
    toys = gl.toys.estimates(fit, n=300, rng=1)
    means = toys.values["norm"][:, None] * np.exp(-toys.values["index"][:, None] * logs)
    information = means @ logs**2 - (means @ logs) ** 2 / means.sum(axis=1)
    np.testing.assert_allclose(toys.errors["index"], information**-0.5, rtol=0.01)


def test_errors_of_few_counts_and_on_a_bound():
    fit = gl.fit(gl.CStat(4, background=0.9), {"signal": 2})
    toys = gl.toys.estimates(fit, n=500, rng=1)
    signal = toys.values["signal"]
    expected = np.where(signal > 0, np.sqrt(signal + 0.9), np.nan)
    assert 0 < np.isnan(expected).sum() < 30
    np.testing.assert_allclose(toys.errors["signal"], expected, rtol=0.02)


def test_a_shared_measurement_fluctuates_once():
    shared = gl.Normal(1, 0.1)
    cost = gl.CStat(9, efficiency=shared) + gl.OnOff(9, 4, 0.5, efficiency=shared)
    cost = cost + NormalConstraint("signal", 8, 2)
    rng = np.random.default_rng(1)
    toys = [gl.toys.simulate(cost, {"signal": 5, "efficiency": 1.2}, rng=rng) for _ in range(400)]
    assert all(t[0].measurements["efficiency"] is t[1].measurements["efficiency"] for t in toys)
    drawn = np.array(
        [[t.measurements["efficiency"].value, t[2].value[0], t[0].counts] for t in toys]
    )
    np.testing.assert_allclose(drawn.mean(0), [1.2, 5, 6], rtol=0.07)
    np.testing.assert_allclose(drawn.std(0), [0.1, 2, 6**0.5], rtol=0.12)
    assert shared.value == 1 and cost[2].value == 8


def test_an_empty_off_bin_gets_background():
    cost, rng = gl.OnOff([0, 5, 0], [0, 9, 0], 0.5, min_off=0), np.random.default_rng(1)
    assert np.all(sum(gl.toys.simulate(cost, [0], rng=rng).n_off for _ in range(100)) > 0)


def test_asimov_data_are_fitted_by_their_truth():
    cost = gl.toys.asimov(power_law_fit().cost, {"norm": 7, "index": 1.2})
    assert isinstance(cost, gl.CStat)
    np.testing.assert_allclose(gl.fit(cost, {"norm": 1, "index": 2}).values, [7, 1.2], rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: gl.toys.simulate(f.cost, {"norm": 1}), "lacks index"),
        (lambda f: gl.toys.simulate(f.cost, [-1, 2]), "cannot be simulated at these values"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(power_law_fit())
