import numpy as np
import pytest
from pytest import approx

import gammalike as gl

X = np.linspace(1, 2, 200)


def fitted(rng, off, signal=0.0, **options):
    n_on = rng.poisson(0.1 * off + signal * X)
    cost = gl.OnOff(n_on, rng.poisson(off, len(X)), 0.1, X, lambda x, s: s * x, **options)
    return gl.fit(cost, {"s": 0.01}, limits={"s": (0, None)})


def test_empty_fields_have_the_significance_of_noise():
    rng = np.random.default_rng(0)
    n_on, n_off = rng.poisson(0.5, (4000, 200)), rng.poisson(5, (4000, 200))
    cost = gl.OnOff(n_on, n_off, 0.1, X, lambda x, s: s * x, min_off=0)
    test = gl.wilks(gl.fit_each(cost, {"s": 0.01}, limits={"s": (0, None)}), {"s": 0})
    assert test.ts.mean() > 0.55  # where Wilks' theorem says 1/2
    assert np.mean(test.significance**2) == approx(0.5, abs=3 * 1.1 / np.sqrt(4000) + 0.02)


def test_the_factor_is_that_of_binomial_counts():
    cost = gl.OnOff([3, 2] * 25, [2, 3] * 25, 0.5)
    test = gl.wilks(gl.fit(cost, {"signal": 1}), {"signal": 0})
    assert test.ts == approx(cost(0) - gl.fit(cost, {"signal": 1}).fval)
    assert test.significance**2 == approx(test.ts * (1 - (1 - 1 / 50) / 5))
    assert "below sqrt(TS)" in test.notes[0]


def test_ample_backgrounds_and_strong_signals_keep_the_root_of_ts():
    for off, signal in (100, 0.7), (5, 3):
        test = gl.wilks(fitted(np.random.default_rng(0), off, signal), {"s": 0})
        assert test.significance == approx(np.sqrt(test.ts)) and not test.notes


def test_a_few_counts_or_events_are_noted():
    def notes(cost, name):
        return str(gl.wilks(gl.fit(cost, {name: 5}), {name: 0}).notes)

    def events(signal, background):
        x = np.r_[np.full(signal, 0.01), np.linspace(0, 1, background)]
        return gl.Unbinned(
            x, lambda x, s: 20 * s * (x < 0.05), (0, 1), background=lambda x: background + 0 * x
        )

    assert "toys" in notes(gl.OnOff(7, 0, 0.2), "signal") and "toys" in notes(events(4, 10), "s")
    assert notes(gl.OnOff(170, 500, 0.2), "signal") == notes(events(40, 1000), "s") == "()"


def test_the_notes_of_a_fit_reach_its_results():
    fit = gl.fit(gl.OnOff([1, 0, 2, 1, 0, 4], [2, 0, 1, 0, 3, 0], 1.0), {"signal": 1})
    results = [
        gl.wilks(fit, {"signal": 0}),
        *(ask(fit, "signal") for ask in (gl.upper_limit, gl.interval, gl.profile)),
        gl.goodness_of_fit(fit, n=20, rng=1),
        gl.toys.null_distribution(fit, {"signal": 0}, n=20, rng=1),
        gl.toys.expected_limits(fit, "signal", n=50, rng=1),
    ]
    assert all("merged" in str(result.notes) for result in results)


@pytest.mark.parametrize("bins", [8, 13, 20])
def test_single_counts_without_background_keep_their_significance(bins):
    test = gl.wilks(gl.fit(gl.OnOff([1] * bins, [0] * bins, 0.1), {"signal": 1}), {"signal": 0})
    assert test.significance == approx(gl.li_ma(bins, 0, 0.1), rel=1e-3)


def test_missing_off_counts_are_few_too():
    assert gl.wilks(gl.fit(gl.OnOff(150, 0, 10.0), {"signal": 3}), {"signal": 0}).notes
