"""Whether a fit is searched, and that helpers and toys make the same choice."""

from functools import cache

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx
from scipy import stats

import gammalike as gl

CHANNELS = np.arange(80.0)
ERROR, WIDTH = 2.0, 2.0
WEAK, STRONG = 20, 58
START = {"height": 5, "place": WEAK + 1}
LIMITS = {"place": (8, 72)}


def line(channel, height, place):
    return height * np.exp(-0.5 * ((channel - place) / WIDTH) ** 2)


# The lines do not overlap, so that each is a minimum at its true values with the same error.
COST = gl.Chi2(CHANNELS, line(CHANNELS, 9, WEAK) + line(CHANNELS, 14, STRONG), ERROR, line)
HEIGHTS = {WEAK: 9, STRONG: 14}
HEIGHT_ERROR = ERROR / np.sqrt(WIDTH * np.sqrt(np.pi))


def minuit(cost=COST, **start):
    m = Minuit(cost, **START | start)
    m.limits["place"] = LIMITS["place"]
    return m


def stopped_early():
    m = minuit(height=0.5).migrad(ncall=1, iterate=1)
    assert not m.valid
    return m


SOURCES = {
    "cost": (lambda **options: gl.fit(COST, START, limits=LIMITS, **options), True),
    "fresh Minuit": (lambda **options: gl.fit(minuit(), **options), True),
    "unconverged Minuit": (lambda **options: gl.fit(stopped_early(), **options), True),
    "converged Minuit": (lambda **options: gl.fit(minuit().migrad(), **options), False),
    "local Fit": (lambda **options: gl.fit(gl.fit(minuit(), search=False), **options), False),
    "searched Fit": (lambda **options: gl.fit(gl.fit(minuit()), START, **options), True),
}


@pytest.mark.parametrize("search", [None, False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_the_default_depends_on_what_is_fitted_and_either_can_be_asked_for(source, search):
    fitted, default = SOURCES[source]
    is_searched = default if search is None else search
    place = STRONG if is_searched else WEAK
    fit = fitted(search=search)
    assert fit.search is is_searched
    assert list(fit.values) == approx([HEIGHTS[place], place], abs=1e-3)


@pytest.mark.parametrize("search", ["no", 0, 1.0, ["place"]])
def test_search_must_be_a_boolean(search):
    with pytest.raises(TypeError, match="search"):
        gl.fit(COST, START, search=search)


@pytest.mark.parametrize(
    ("given", "place"),
    [
        (lambda: minuit().migrad(), WEAK),
        (lambda: gl.fit(COST, START, limits=LIMITS, search=False), WEAK),
        (minuit, STRONG),
        (lambda: gl.fit(minuit().migrad(), search=True), STRONG),
    ],
    ids=["converged Minuit", "local Fit", "fresh Minuit", "searched Fit"],
)
def test_helpers_follow_the_fit(given, place):
    fit, height = given(), HEIGHTS[place]
    ends = gl.interval(fit, "height")
    assert [ends.lower, ends.upper] == approx([height - HEIGHT_ERROR, height + HEIGHT_ERROR], 1e-3)
    reach = stats.norm.ppf(0.95) * HEIGHT_ERROR
    assert gl.upper_limit(fit, "height").value == approx(height + reach, rel=1e-3)
    assert gl.lower_limit(fit, "height").value == approx(height - reach, rel=1e-3)
    assert gl.propagate(lambda place: 2 * place, fit).value == approx(2 * place, abs=1e-2)
    assert gl.contour(fit, "height", "place", size=8).y == approx(place, abs=1)


def test_the_interval_of_a_local_minimum_is_that_of_minos():
    m = minuit().migrad().minos()
    ends, minos = gl.interval(m, "place"), m.merrors["place"]
    assert [ends.lower - ends.best, ends.upper - ends.best] == approx(
        [minos.lower, minos.upper], rel=0.01
    )


@pytest.mark.parametrize("helper", [gl.interval, gl.upper_limit, gl.lower_limit])
def test_a_result_says_when_it_left_the_users_minimum(helper):
    m = minuit().migrad()
    assert "better minimum" in repr(helper(gl.fit(m, search=True), "height"))
    at_the_lowest = minuit(place=STRONG).migrad()
    assert "better minimum" not in repr(helper(gl.fit(at_the_lowest, search=True), "height"))


def test_a_null_fit_is_searched_even_if_the_fit_is_not():
    cost = gl.Chi2(CHANNELS, line(CHANNELS, 13, WEAK) + line(CHANNELS, 14, STRONG), ERROR, line)
    places = np.linspace(*LIMITS["place"], 641)
    m = minuit(cost).migrad()
    lowest = min(cost(20, place) for place in places)
    assert m.fval < lowest < cost(20, WEAK) - 10
    assert gl.wilks(m, {"height": 20}).ts == approx(lowest - m.fval, abs=0.01)


# Toys of a line so faint that noise often makes a better one elsewhere.

FAINT = gl.Chi2(CHANNELS, line(CHANNELS, 2.5, WEAK), ERROR, line)


def faint(search):
    limits = LIMITS | {"height": (0, None)}
    return gl.fit(FAINT, {"height": 2.5, "place": WEAK}, limits=limits, search=search)


@cache
def brute_force():
    """The best place, and the TS of the true one, of many experiments on a fine grid."""
    places = np.linspace(*LIMITS["place"], 641)
    shapes = line(CHANNELS, 1, places[:, None])
    data = np.random.default_rng(21).normal(line(CHANNELS, 2.5, WEAK), ERROR, (4000, len(CHANNELS)))
    gains = np.maximum(data @ shapes.T, 0) ** 2 / np.sum(shapes**2, axis=1) / ERROR**2
    return places[gains.argmax(axis=1)], gains.max(axis=1) - gains[:, np.argmin(abs(places - WEAK))]


def test_searched_toys_find_the_best_place():
    found = gl.toys.estimates(faint(True), n=1000, rng=22).values["place"]
    assert stats.ks_2samp(found, brute_force()[0]).pvalue > 0.002


def test_searched_toys_give_the_ts_of_the_best_place():
    found = gl.toys.null_distribution(faint(True), {"place": WEAK}, n=1000, rng=23)
    assert np.mean(brute_force()[1] > 4) > 0.1  # Wilks' theorem says 0.046
    assert stats.ks_2samp(found.ts, brute_force()[1]).pvalue > 0.002


def test_searched_toys_give_the_coverage_of_the_searched_analysis():
    found = gl.toys.coverage(faint(True), "place", [WEAK], n=1000, rng=24)
    assert found.coverage[0] == approx(np.mean(brute_force()[1] < 1), abs=3.5 * found.error[0])


def test_local_toys_agree_with_a_loop_of_local_fits():
    fit, rng = faint(False), np.random.default_rng(25)
    limits = LIMITS | {"height": (0, None)}
    toys = (gl.toys.simulate(FAINT, fit.values, rng=rng) for _ in range(100))
    loop = [gl.fit(toy, fit.values.to_dict(), limits=limits, search=False) for toy in toys]
    found = gl.toys.estimates(fit, n=1000, rng=26).values
    for name in fit.parameters:
        assert stats.ks_2samp(found[name], [toy.values[name] for toy in loop]).pvalue > 0.002
    far, far_if_searched = (np.mean(abs(p - WEAK) > 10) for p in (found["place"], brute_force()[0]))
    assert far < far_if_searched / 3
