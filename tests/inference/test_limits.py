import numpy as np
import pytest
from iminuit import Minuit
from scipy.optimize import brentq

import gammalike as gl
from tests.support import close, crab_like, table


def onoff(*data, **options):
    return gl.fit(gl.OnOff(*data, **options), {"signal": 1})


def limit(fit, cl=None, method="profile", **options):
    return gl.upper_limit(fit, "signal", cl, method, **options).value


@pytest.mark.parametrize("row", table("onoff_upper_limits"), ids=lambda row: row["regime"])
def test_upper_limit_table(row):
    fit = onoff(row["n_on"], row["n_off"], row["alpha"])
    for method, column in [("bounded",) * 2, ("unbounded",) * 2, ("profile", "bounded_floor")]:
        assert limit(fit, row["cl"], method) == close(row[column], 1e-4), method


@pytest.mark.parametrize("row", table("cls"), ids=lambda row: row["regime"])
def test_cls_table(row):
    on, off, alpha, shape = (
        np.array(str(row[key]).split(), float) for key in ("n_on", "n_off", "alpha", "signal")
    )
    cost = gl.OnOff(on, off, alpha, shape, lambda x, signal: signal * x, min_off=0)
    found = gl.upper_limit(gl.fit(cost, {"signal": 1}), "signal", row["cl"], "cls")
    keys = "observed", "exp_m2", "exp_m1", "exp_median", "exp_p1", "exp_p2"
    assert [found.value, *found.expected] == pytest.approx([row[key] for key in keys], rel=1e-4)


def test_deficit():
    fit = onoff(4, 60, 0.25)
    assert limit(fit, method="bounded") == pytest.approx(1.911693)
    assert limit(fit, method="unbounded") == pytest.approx(-5.900801)
    default = gl.upper_limit(fit, "signal")
    assert (default.value, default.floored) == (pytest.approx(2.995732), True)
    assert "floor" in str(default)
    assert gl.interval(fit, "signal", cl=0.9).upper == pytest.approx(2.995732)


def test_no_counts():
    assert limit(onoff(0, 0, 0.2), sigma=5, method="bounded") == pytest.approx(12.5)
    fit = gl.fit(gl.CStat(0, background=3), {"signal": 1})
    found = [limit(fit, method=method) for method in ("bounded", "profile", "unbounded")]
    assert found == pytest.approx([1.352772, 2.995732, 1.352772 - 3], rel=1e-4)


def test_levels_and_sides():
    fit = onoff(12, 20, 0.25)
    found = [limit(fit, cl) for cl in (0.9, 0.95, 0.975)]
    assert found == pytest.approx([12.17636, 13.84151, 15.36076])
    ends = gl.interval(fit, "signal", cl=0.95)
    assert (ends.lower, ends.upper) == pytest.approx(
        (gl.lower_limit(fit, "signal", 0.975, "profile").value, 15.36076)
    )
    for cl in (95, 0, 1):
        with pytest.raises(ValueError, match="cl must be a probability"):
            limit(fit, cl)
    with pytest.raises(ValueError, match="method must be one of"):
        limit(fit, method="minos")


def test_a_cap_is_not_an_answer():
    cost = gl.CStat(60, background=10)
    fit = gl.fit(cost, {"signal": 1})
    assert (limit(fit), gl.wilks(fit, {"signal": 0}).ts) == pytest.approx((63.65834, 115.0111))
    capped = gl.fit(cost, {"signal": 1}, limits={"signal": (0, 10)})
    close_cap = gl.fit(cost, {"signal": 1}, limits={"signal": (0, 55)})
    for ask in (
        lambda: limit(capped),
        lambda: limit(close_cap),
        lambda: gl.interval(capped, "signal"),
        lambda: gl.wilks(capped, {"signal": 0}),
    ):
        with pytest.raises(ValueError, match="widen that with limits="):
            ask()
    assert "is the bound" in str(gl.interval(close_cap, "signal"))


@pytest.mark.parametrize(
    ("width", "expected"), [(0, 13.84151), (0.3, 18.00269), (0.55, 76.2150), (0.7, np.inf)]
)
def test_uncertain_efficiency(width, expected):
    fit = onoff(12, 20, 0.25, efficiency=gl.Normal(1, width))
    found = gl.upper_limit(fit, "signal", method="profile")
    assert found.value == pytest.approx(expected, rel=1e-5)
    assert ("never rises" in str(found)) == np.isinf(expected)


def test_best_fit_on_the_bound():
    fit = gl.fit(gl.CStat(4, background=10), {"signal": 1})
    ends = gl.interval(fit, "signal", method="bounded")
    assert (ends.lower, ends.upper) == pytest.approx((0, 0.812454))
    assert limit(fit, method="bounded") == pytest.approx(2.122775)


def test_floor_counts_all_bins_at_the_measured_efficiency():
    def cost(exposure):
        return gl.CStat(
            [0, 0], exposure, lambda x, signal: signal * x, background=2, efficiency=0.5
        )

    fit = gl.fit(cost([1e12, 2e12]) + cost([3e12, 4e12]), {"signal": 1e-12})
    found = gl.upper_limit(fit, "signal")
    assert found.value * 5e12 == pytest.approx(2.995732)
    assert "bounded at 0" in str(found)


def test_no_floor_or_bound_for_other_parameters():
    slope = gl.CStat([12, 9, 7], [0, 1, 2], lambda x, level, signal: level + signal * x)
    assert gl.interval(gl.fit(slope, {"level": 9, "signal": 0}), "signal").upper < 0
    measured = gl.CStat(0) + gl.Chi2([1], [0], 0.1, lambda x, signal: signal)
    assert limit(gl.fit(measured, {"signal": 1})) < 0.2


def test_non_detection_needs_an_assumed_index():
    response, background = crab_like()
    cost = gl.CStat(np.floor(background), response, gl.spectra.power_law, background=background)
    start = {"amplitude": 1e-12, "index": 2.5}
    with pytest.raises(ValueError, match="fix index"):
        gl.upper_limit(gl.fit(cost, start), "amplitude")

    def bounded(**options):
        return gl.upper_limit(gl.fit(cost, start, **options), "amplitude", method="bounded").value

    worst = max(bounded(fixed={"index": index}) for index in np.linspace(2, 3, 11))
    assert bounded(limits={"index": (2, 3)}) / worst == pytest.approx(1, rel=1e-3)


def two_minima(x):
    return min((x - 1) ** 2 + 3, 4 * (x - 2.5) ** 2)


def test_better_minimum_found_in_a_scan():
    m = Minuit(two_minima, x=0.5).migrad()
    before = repr(m), m.nfcn
    curve = gl.profile(m, "x", np.linspace(-1, 4, 21))
    assert curve.delta_ts == pytest.approx([two_minima(x) for x in curve.values], abs=1e-6)
    ends = gl.interval(m, "x", sigma=2)
    assert (ends.lower, ends.best, ends.upper) == pytest.approx((0, 2.5, 3.5), abs=1e-4)
    assert "better minimum" in str(curve)
    assert "better minimum" in str(ends)
    assert (repr(m), m.nfcn) == before


def test_default_profile_spans_three_sigma():
    curve = gl.profile(onoff(130, 200, 0.25), "signal")
    assert curve.delta_ts == pytest.approx(gl.wstat(130, 200, 0.25, curve.values), abs=1e-6)
    assert curve.delta_ts[[0, -1]] == pytest.approx([9, 9])


def test_contour_of_a_banana():
    def cost(a, b, c):
        return (a * 1e20) ** 2 + ((b - (a * 1e20) ** 2) / 0.2) ** 2 + (c - b) ** 2

    found = gl.contour(gl.fit(cost, {"a": 1e-21, "b": 0, "c": 0}), "a", "b", cl=0.9, size=100)
    rise = -2 * np.log(0.1)
    assert cost(found.x, found.y, found.y) == pytest.approx(rise, abs=1e-3)
    area = np.sum(found.x[:-1] * np.diff(found.y) - found.y[:-1] * np.diff(found.x)) / 2
    assert area * 1e20 == pytest.approx(np.pi * 0.2 * rise, rel=0.02)


def test_contour_follows_a_bound():
    fit = gl.fit(lambda a, b: (a + 1) ** 2 + b**2, {"a": 1, "b": 1}, limits={"a": (0, None)})
    found = gl.contour(fit, "a", "b")
    edge = brentq(lambda a: (a + 1) ** 2 - 1 - found.delta_ts, 0, 5)
    assert (found.x.min(), found.x.max()) == pytest.approx((0, edge), abs=1e-4)


RESPONSE, OFF = gl.Response([1, 2, 4, 8, 16], exposure=1e13), [150, 60, 21, 9]


@pytest.mark.parametrize("start", [3, 100])
@pytest.mark.parametrize("low", [0, None])
def test_limit_on_a_cutoff_that_is_not_seen(start, low):
    def by_energy(e, amplitude, index, cutoff):
        return amplitude * e**-index * np.exp(-e / cutoff)

    def fit(model, **options):
        cost = gl.OnOff([210, 80, 30, 25], OFF, 0.2, RESPONSE, model)
        ((name, value),) = options.pop("third").items()
        return gl.fit(cost, {"amplitude": 1e-11, "index": 2, name: value}, **options)

    runaway = fit(by_energy, third={"cutoff": start}, limits={"cutoff": (low, None)})
    rate = fit(gl.spectra.cutoff_power_law, third={"lambda_": 0.1}, limits={"lambda_": (0, None)})
    if (
        runaway.values["cutoff"] > 0
    ):  # otherwise it leapt to a rising exponential, which fits better
        expected = 1 / gl.upper_limit(rate, "lambda_").value
        assert gl.lower_limit(runaway, "cutoff").value == pytest.approx(expected, rel=1e-3)
    assert runaway.fval <= rate.fval + 1e-3


def test_limit_on_a_lifetime():
    cost = gl.OnOff(95, 500, 0.2, 1.0, lambda x, tau: 1e27 / tau)
    fit = gl.fit(cost, {"tau": 1e27}, limits={"tau": (0, None)})
    counts = gl.Counting(95, 500, 0.2).upper_limit().value
    assert gl.lower_limit(fit, "tau").value == pytest.approx(1e27 / counts, rel=1e-3)


def test_an_overflow_is_no_end():
    cost = gl.OnOff([28, 13, 3, 2], OFF, 0.2, RESPONSE, gl.spectra.power_law)
    ends = gl.interval(gl.fit(cost, {"amplitude": 1e-11, "index": 2}), "index")
    assert (ends.lower, ends.upper) == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("signal", "start"), [(lambda x, p: x * 10**p, -12), (lambda x, p: x * p**2, 1e-6)]
)
def test_the_floor_holds_in_any_variable(signal, start):
    fit = gl.fit(gl.OnOff(0, 12, 0.25, 1e12, signal), {"p": start})
    assert signal(1e12, gl.upper_limit(fit, "p").value) == pytest.approx(-np.log(0.05), rel=1e-4)


@pytest.mark.parametrize(("width", "expected"), [(1e3, 2.995732), (1, 1.644854)])
def test_the_floor_yields_only_to_another_measurement(width, expected):
    cost = gl.CStat(0, background=3) + gl.Chi2([0], [0], width, lambda x, signal: signal)
    found = gl.upper_limit(gl.fit(cost, {"signal": 1}), "signal")
    assert found.value == pytest.approx(expected, rel=1e-4)
    assert found.floored == (width > 1)


def test_a_component_of_a_model_is_a_signal_for_its_upper_limit():
    cost = gl.CStat([1, 40], [1, 0], lambda x, s, b: x * s + b * (1 - 0.75 * x))
    fit = gl.fit(cost, {"s": 1, "b": 5})
    assert gl.upper_limit(fit, "s").value == pytest.approx(
        gl.Counting(1, 40, 0.25).upper_limit().value
    )
    assert "limits (0, None)" in str(gl.wilks(fit, {"s": 0})) and gl.interval(fit, "s").upper < 0


def test_an_unbinned_fit_cannot_dig_a_hole():
    def model(x, n, b):
        return gl.spectra.gaussian_line(x, n, 0.5, 0.01) + b

    cost = gl.Unbinned([0.1, 0.9, 0.2], model, (0, 1))
    assert cost(-1, 3) == np.inf
    assert gl.upper_limit(gl.fit(cost, {"n": 1, "b": 3}), "n").value == pytest.approx(
        2.995732, rel=1e-4
    )


def test_cls_on_the_lifetime_of_an_absent_line():
    events = np.random.default_rng(1).uniform(0, 10, 12)

    def fit_of(signal):
        def density(x, p, b):
            return signal(p) * np.exp(-0.5 * ((x - 7) / 0.2) ** 2) + b

        cost = gl.Unbinned(events, density, (0, 10))
        return gl.fit(cost, {"p": 1, "b": 1}, limits={"p": (0, None)})

    rate = gl.upper_limit(fit_of(lambda p: p), "p", method="cls").value
    lifetime = gl.lower_limit(fit_of(lambda p: 1 / p), "p", method="cls").value
    assert lifetime == pytest.approx(1 / rate, rel=1e-3)


def test_cls_of_a_plain_function_names_a_method():
    fit = gl.fit(lambda s: (s - 1) ** 2, {"s": 0}, signal="s")
    with pytest.raises(ValueError, match="use method 'profile'"):
        gl.upper_limit(fit, "s", method="cls")


def test_a_negative_limit_of_points_says_how_to_bound_it():
    cost = gl.Chi2([1], [-3], 1.0, lambda x, flux: flux * x)
    limit = gl.upper_limit(gl.fit(cost, {"flux": 1}), "flux")
    assert limit.value == pytest.approx(-3 + 1.644854) and "signal='flux'" in limit.notes[0]
    bounded = gl.upper_limit(gl.fit(cost, {"flux": 1}, signal="flux"), "flux")
    assert bounded.value == pytest.approx((9 + 2.705543) ** 0.5 - 3, rel=1e-4)
