import tracemalloc

import numpy as np
import pytest
from iminuit import Minuit
from iminuit.cost import ExtendedUnbinnedNLL
from scipy import stats

import gammalike as gl


def power(x, n, index):
    return n * x**-index


def total(model, domain, *args, events=()):
    return gl.Unbinned(events, model, domain).signal(args)[0]


@pytest.mark.parametrize("index", [1.02, 1.2, 2, 3.7, 6])
@pytest.mark.parametrize("domain", [(1e-3, 1e3), (1, np.inf), (1e8, np.inf)])
def test_power_law_integral(index, domain):
    exact = (domain[0] ** (1 - index) - domain[1] ** (1 - index)) / (index - 1)
    assert total(power, domain, 1, index) / exact == pytest.approx(1, rel=1e-6)


def test_divergent_integral_is_an_infinite_cost():
    assert gl.Unbinned([2], power, (1, np.inf))(1, 0.9) == np.inf


@pytest.mark.parametrize("domain", [(0, 1), (1, 1e6), (-7, -2), (53945.8, 53946)])
@pytest.mark.parametrize("share", [1e-2, 1e-3, 1e-4])
def test_narrow_line_on_a_continuum(domain, share):
    low, span = domain[0], domain[1] - domain[0]

    def model(x, place):
        return 100 / span + 7 * stats.norm.pdf(x, low + place * span, share * span)

    cost = gl.Unbinned([], model, domain)
    for place in np.random.default_rng(1).uniform(0.1, 0.9, 10):
        assert cost.signal([place])[0] == pytest.approx(107, rel=1e-6)


@pytest.mark.parametrize(
    ("model", "domain", "events"),
    [
        (lambda x: stats.norm.pdf(x, 1e4, 3), (-np.inf, np.inf), [1e4 - 2, 1e4 + 1]),
        (lambda x: stats.cauchy.pdf(x), (-np.inf, np.inf), []),
        (lambda x: stats.expon.pdf(x, scale=1e-9), (0, np.inf), [1e-9]),
        (lambda x: 0.5 / np.sqrt(x), (0, 1), []),
        (lambda x: (x > 0.3137) / 0.6863, (0, 1), []),
        (lambda x: stats.norm.pdf(x, 0.4321, 1e-8), (0, 1), [0.4321]),
        (
            lambda x: stats.norm.pdf(x[0], 0.3, 2e-3) * stats.norm.pdf(x[1], 0.6, 2e-3),
            [(0, 1)] * 2,
            [],
        ),
        (lambda x: x[0] ** -2 * stats.norm.pdf(x[1], 0, 0.1), [(1, np.inf), (-1, 1)], []),
        (lambda x: stats.norm.pdf(x, 0, 0.1).prod(axis=0), [(-1, 1)] * 3, []),
    ],
)
def test_other_densities_integrate_to_one(model, domain, events):
    assert total(model, domain, events=events) == pytest.approx(1, rel=1e-6)


def test_matches_iminuit():
    events = np.random.default_rng(1).exponential(2, 40_000)

    def model(x, n, tau):
        return n * np.exp(-x / tau) / tau

    theirs = ExtendedUnbinnedNLL(events, lambda x, n, tau: (n, model(x, n, tau)))
    for options in ({}, {"integral": lambda n, tau: n}):
        ours = gl.Unbinned(events, model, (0, np.inf), **options)
        assert ours(4e4, 1.9) == pytest.approx(theirs(4e4, 1.9) / theirs.errordef, abs=1e-5)


def test_index_of_five_events():
    cost = gl.Unbinned([1.2, 1.5, 2, 3, 7], lambda e, g: e**-g, (1, np.inf), extended=False)
    for fit in (gl.fit(cost, {"g": 3}), Minuit(cost, g=3).migrad().hesse()):
        assert (fit.values[0], fit.errors[0]) == pytest.approx((2.155947, 0.516955), rel=0.01)


@pytest.mark.parametrize("event", [0.5, np.nan])
def test_bad_event_is_named(event):
    with pytest.raises(ValueError, match=r"events\[2\] is"):
        gl.Unbinned([1.2, 1.5, event], power, (1, np.inf))


def test_event_without_density_is_named():
    with pytest.raises(ValueError, match="density is 0 at event 1"):
        gl.fit(gl.Unbinned([2, 0.5], lambda x, n: n * (x > 1), (0, 3)), {"n": 1})


def test_no_events():
    cost = gl.Unbinned([], lambda x, n: n, (0, 1))
    fit = gl.fit(cost, {"n": 1}, limits={"n": (0, None)})
    assert cost(2.5) == pytest.approx(5)
    assert gl.upper_limit(fit, "n", method="bounded").value == pytest.approx(1.352772)
    assert gl.upper_limit(fit, "n", method="profile").value == pytest.approx(2.995732)
    with pytest.raises(ValueError, match="events is empty"):
        gl.Unbinned([], power, (1, 2), extended=False)


def test_big_endian_single_precision():
    events = (1 + np.random.default_rng(1).pareto(1.5, 200_000)).astype(">f4")
    fits = [
        Minuit(gl.Unbinned(e, lambda x, g: x**-g, (1, np.inf), extended=False), g=2).migrad()
        for e in (events, events.astype(float))
    ]
    assert fits[0].valid
    assert fits[0].values[0] == fits[1].values[0]
    assert fits[0].values[0] == pytest.approx(1 + 1 / np.log(events.astype(float)).mean(), abs=1e-4)


def test_position_in_two_dimensions():
    events = np.random.default_rng(1).normal([[0.3], [0.6]], 0.004, (2, 400))

    def spot(x, x0, y0, s):
        return np.exp(-((x[0] - x0) ** 2 + (x[1] - y0) ** 2) / (2 * s**2))

    cost = gl.Unbinned(events, spot, [(0, 1), (0, 1)], extended=False)
    fit = gl.fit(cost, {"x0": 0.301, "y0": 0.601, "s": 0.005})
    width = np.sqrt(events.var(axis=1).mean())
    assert list(fit.values) == pytest.approx([*events.mean(axis=1), width], abs=2e-6)
    assert fit.errors["x0"] == pytest.approx(width / 20, rel=0.01)


def test_a_call_needs_little_memory():
    events = np.random.default_rng(1).uniform(1, 10, 2_000_000)
    cost = gl.Unbinned(events, power, (1, 10))
    tracemalloc.start()
    cost(1e6, 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < events.nbytes / 2
