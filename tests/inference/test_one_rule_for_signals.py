"""A statement does not depend on the cost or the model in which a problem is written."""

import iminuit.cost
import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx
from scipy import stats

import gammalike as gl

SHARE = {"start": {"fraction": 0.2}, "limits": {"fraction": (0, 1)}}


def pulse(phase, fraction):
    return 1 - fraction + fraction * gl.wrapped_gaussian(phase, 0.5, 0.01)


def test_a_known_background_may_stand_anywhere():
    counts, peak = [30, 45, 28], np.array([0, 1.0, 0])
    costs = [
        gl.CStat(counts, peak, lambda x, s: s * x, background=30),
        gl.CStat(counts, peak, lambda x, s: s * x + 30),
        iminuit.cost.ExtendedBinnedNLL(counts, np.arange(4.0), lambda e, s: s * (e > 1.5) + 30 * e),
    ]
    expected = stats.norm.sf(np.sqrt(2 * (45 * np.log(1.5) - 15)))
    for cost in costs:
        assert gl.wilks(gl.fit(cost, {"s": 1}), {"s": 0}).p_value == approx(expected, rel=1e-3)


@pytest.mark.parametrize("pulsed", [0, 4])
def test_a_pulsed_share_has_the_binomial_limit(pulsed):
    phases = np.r_[np.linspace(-0.4, 0.4, 30 - pulsed) % 1, np.full(pulsed, 0.5)]
    costs = gl.PulseTemplate(phases, pulse), gl.Unbinned(phases, pulse, (0, 1), extended=False)
    own, other = (gl.upper_limit(gl.fit(cost, **SHARE), "fraction") for cost in costs)
    assert own.value == approx(other.value, rel=1e-3) and own.floored == (pulsed == 0)
    exact = stats.beta.ppf(0.95, pulsed + 1, 30 - pulsed)
    assert own.value == approx(exact, rel=0.1 if pulsed else 1e-3)


def test_a_flux_is_not_negative_whoever_wrote_the_model():
    def own(energy, amplitude, index):
        return amplitude * energy**-index

    points = [1, 3, 10], [-3e-12, -2e-13, -1e-14], [1e-12, 2e-13, 2e-14]
    options = {"start": {"amplitude": 1e-12}, "fixed": {"index": 2}}
    fits = [gl.fit(gl.Chi2(*points, model), **options) for model in (own, gl.spectra.power_law)]
    mine, built_in = (gl.integral_flux(fit, 1) for fit in fits)
    assert mine.limit == approx(built_in.limit, rel=1e-3, abs=0) and mine.limit > 0
    assert gl.flux_band(fits[0], [2]).upper > 0
    assert "corrected" not in str(mine)


@pytest.mark.parametrize(
    "model",
    [
        lambda e, a, b: a * e**-2 + b * e**-3,
        lambda e, a, b: (a + 0 * b) * np.exp(-200 * (e - 1) ** 2),
    ],
)
def test_nor_is_the_flux_of_two_components_or_of_a_line(model):
    cost = gl.Chi2([1, 2, 4, 8], [-3, -1, -0.2, -0.1], [1, 0.4, 0.1, 0.05], model)
    fixed = {"b": 0} if cost(1, 0) == cost(1, 1) else {}
    flux = gl.integral_flux(gl.fit(cost, {"a": 1, "b": 1}, fixed=fixed), 1, 10)
    assert flux.value == flux.lower == 0 < flux.limit


def test_only_counts_are_titled_corrected():
    costs = [gl.Chi2([1, 2], [y, 2 * y], 1, lambda x, a: a * x) for y in (3, 4)]
    fit = gl.fit(costs[0], {"a": 1})
    results = [
        gl.upper_limit(fit, "a"),
        gl.interval(fit, "a", method="corrected"),
        gl.lower_limit(gl.fit_each(costs, {"a": 1}), "a"),
        gl.toys.coverage(fit, "a", [3], kind="upper", n=20, rng=1),
    ]
    assert all(found.method == "profile" and "corrected" not in str(found) for found in results)


def test_the_titles_and_the_plain_value():
    limit = gl.Counting(1, 20, 0.25).upper_limit()
    rise = gl.wstat(1, 20, 0.25, limit.profile) - gl.wstat(1, 20, 0.25, 0)
    assert rise == approx(2.7055, abs=1e-3) and "convention" in limit.notes[0]
    unified = gl.Counting(3, background=1).upper_limit(method="feldman-cousins")
    assert "one-sided" not in str(unified)


@pytest.mark.parametrize("background", [{}, {"background": 0.1}])
def test_counts_refuse_a_model_that_cannot_reach_them(background):
    x = np.linspace(1, 5, 20)
    cost = gl.CStat(
        np.round(300 * np.exp(-x / 2)), x, lambda x, t: np.exp(-x / t) / t, **background
    )
    with pytest.raises(ValueError, match="no parameter that scales it"):
        gl.fit(cost, {"t": 1})


def test_goodness_of_ones_own_chi_square():
    def cost(mean):
        return np.sum((np.array([1.2, 0.4, 2.1, 1.0]) - mean) ** 2)

    cost.errordef = 1
    with pytest.raises(ValueError, match="ndata"):
        gl.goodness_of_fit(Minuit(cost, mean=0).migrad(), "chi2")
    cost.ndata = 4
    minuit = Minuit(cost, mean=0).migrad()
    assert gl.goodness_of_fit(minuit, "chi2").p_value == approx(stats.chi2.sf(minuit.fval, 3))
