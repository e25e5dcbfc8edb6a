import numpy as np
import pytest
import scipy.stats

import gammalike as gl
from tests.toys.cases import NULL, bump, power_law_fit


def bump_fit(background, height):
    x = np.arange(40.0)
    cost = gl.CStat(background + bump(x, height, 17), x, bump, background=background)
    return gl.fit(cost, {"height": 1, "position": 5})


@pytest.mark.parametrize(("background", "height"), [(100, 25), (1, 3.1)])
def test_upcrossings_agree_with_brute_force(background, height):
    fit, search = bump_fit(background, height), ({"height": 0}, {"position": (0, 39)})
    found = gl.toys.look_elsewhere(fit, *search, rng=1)
    brute = gl.toys.tail_probability(gl.fit(fit, limits=search[1]), search[0], rng=2)
    assert found.method == "upcrossings" and 2.7 < found.significance < 3.3
    assert found.best["position"] == pytest.approx(17, abs=0.01)
    assert found.p_value == pytest.approx(brute.p_value, rel=0.25)
    assert gl.post_trial_sigma(found.local_significance, found.trials) == pytest.approx(
        found.significance
    )


@pytest.mark.slow
def test_search_of_a_map():
    x = np.reshape(np.meshgrid(np.arange(10.0), np.arange(10.0)), (2, -1))

    def spot(x, height, u, v):
        return bump(x[0], height, u) * bump(x[1], 1, v)

    fit = gl.fit(gl.Chi2(x, spot(x, 1.7, 4, 5), 1, spot), {"height": 1, "u": 4, "v": 5})
    over = {"u": (0, 9), "v": (0, 9)}
    fit = gl.fit(fit, limits=over | {"height": (0, None)})
    found = gl.toys.look_elsewhere(fit, {"height": 0}, over, n=2000, rng=1)
    brute = gl.toys.tail_probability(fit, {"height": 0}, n=3000, rng=2)
    assert found.p_value == pytest.approx(brute.p_value, rel=0.3)


def test_overlapping_windows_three_ways():
    t, starts = np.arange(40) + 0.5, np.arange(0, 33, 2)

    def window(t, height, start):
        return height * ((t > start) & (t < start + 8))

    fit = gl.fit(
        gl.Chi2(t, window(t, 1, 10), 1, window),
        {"height": 1},
        fixed={"start": 0},
        limits={"height": (0, None)},
    )
    toys = gl.toys.look_elsewhere(fit, {"height": 0}, {"start": starts}, rng=1)
    gaussian = gl.toys.correlated_trials(8**0.5, windows=np.c_[starts, starts + 8], rng=1)
    noise = np.random.default_rng(1).normal(size=(200_000, 40))
    brute = np.mean((noise @ window(t[:, None], 1, starts)).max(axis=1) >= 8)
    assert toys.best == {"start": 10}
    assert abs(toys.p_value - brute) < 4 * toys.p_error
    assert gaussian.p_value == pytest.approx(brute, rel=0.06)


@pytest.mark.parametrize(("background", "count"), [(0.01, 4), (0.3, 7), (10, 32), (10, 16)])
def test_listed_trials_with_few_counts(background, count):
    def box(x, height, position):
        return height * (np.abs(x - position) < 0.5)

    x = np.arange(40.0)
    cost = gl.CStat(np.where(x == 20, count, np.floor(background)), x, box, background=background)
    fit = gl.fit(cost, {"height": 5, "position": 20})
    found = gl.toys.look_elsewhere(fit, {"height": 0}, {"position": x}, n=3000, rng=1)
    exact = gl.post_trial_p(scipy.stats.poisson.sf(count - 1, background), 40)
    assert abs(found.p_value - exact) < 4 * found.p_error < 0.4 * exact


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: gl.toys.look_elsewhere(f, NULL, {"norm": (1, 99)}), "without effect"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(power_law_fit())


def test_too_many_trials_are_refused():
    positions = np.linspace(0, 39, 200_000)
    with pytest.raises(ValueError, match="needs 200000 trials; narrow"):
        gl.toys.look_elsewhere(bump_fit(100, 25), {"height": 0}, {"position": positions})
