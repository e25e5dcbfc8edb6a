import tracemalloc

import numpy as np
import pytest
from astropy import units as u
from astropy.time import Time

import gammalike as gl
from gammalike.numerics.fourier import fourier_sums
from tests.support import assert_uniform
from tests.toys.cases import little_memory

NIGHTS = np.arange(12)[:, None] + [0, 0.15]


def steady(rng, size, gti, rates=1.0):
    shares = np.diff(gti)[:, 0] * rates
    return rng.uniform(*gti[rng.choice(len(gti), size, p=shares / shares.sum())].T)


@pytest.mark.parametrize(("size", "harmonics", "band"), [(30, 1, (2, 6)), (100, 2, (0.05, 2.5))])
def test_search_p_values_are_uniform_with_gaps(size, harmonics, band):
    rng, rates = np.random.default_rng(1), np.linspace(1, 3, 12)
    options = {"harmonics": harmonics, "acceptance": rates, "n": 60, "rng": rng}
    searches = (
        gl.frequency_search(steady(rng, size, NIGHTS, rates), band, NIGHTS, **options)
        for _ in range(120)
    )
    assert_uniform([found.p_value for found in searches])


def test_power_follows_chi2_at_the_frequency_of_the_gaps():
    rng = np.random.default_rng(1)
    times = [steady(rng, 300, NIGHTS) for _ in range(300)]
    powers = [gl.frequency_search(t, [0.3, 1, 2], NIGHTS, harmonics=2, n=1).power for t in times]
    for power in np.transpose(powers):
        assert_uniform(gl.ts_to_p(power, 4))
    assert gl.z2_test(times[0]).significance > 20


def test_power_without_gaps_is_z2_on_any_grid():
    times, weights = np.random.default_rng(1).random((2, 500))
    for grid in (np.arange(1.0, 51), np.array([3.0, 4, 9, 50])):
        found = gl.frequency_search(
            (times + 1e3) * u.s, grid * u.Hz, (1e3, 1e3 + 1), harmonics=3, weights=weights, n=1
        )
        expected = [gl.z2_test(f * times, weights, harmonics=3).z2 for f in grid]
        np.testing.assert_allclose(found.power, expected, rtol=1e-6)


def test_the_bound_on_the_trials_is_tight_without_gaps():
    rng = np.random.default_rng(3)
    times = np.sort(rng.uniform(0, 10, 500))
    times += 0.3 / (6 * np.pi) * np.sin(6 * np.pi * times)
    bound, toys = (gl.frequency_search(times, (1, 5), (0, 10), n=n, rng=1) for n in (1, 10_000))
    assert "bound" in bound.method and "toys" in toys.method and toys.p_value < 0.2
    assert bound.p_value == pytest.approx(toys.p_value, rel=0.3)


def draw(rng, size, rate, gti=(0, 1)):
    """Times at a given rate, which is taken as constant over short cells."""
    gti = np.atleast_2d(gti)
    edges = np.linspace(*gti.T, 20_000 // len(gti), axis=1)
    starts, stops = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    means = rate((starts + stops) / 2) * (stops - starts)
    counts = rng.poisson(size * means / means.sum())
    return rng.uniform(np.repeat(starts, counts), np.repeat(stops, counts))


def flares(peaks, width, height):
    return lambda t: 1 + height * np.exp(-0.5 * ((t[:, None] - peaks) / width) ** 2).sum(axis=1)


Z2_OF_ONE_IN_1000 = 25.4  # by Rice's formula, over 100 cycles
APERIODIC = {
    "a burst": (2000, flares([0.3], 2e-4, 300)),
    "a burst without background": (500, lambda t: np.exp(-0.5 * ((t - 0.5) / 1e-3) ** 2)),
    "a flare": (2000, flares([0.5], 0.01, 6)),
    "a flare at the start": (2000, flares([0], 0.02, 20)),
    "a giant flare": (50_000, flares([0.6], 0.03, 50)),
    "a hump": (2000, flares([0.5], 0.15, 1)),
    "five flares": (3000, flares([0.08, 0.2, 0.53, 0.61, 0.9], 0.005, 5)),
    "a drift": (100_000, lambda t: 1 - 0.4 * t),
    "a decay": (50_000, lambda t: np.exp(-5 * t)),
    "a step": (5000, lambda t: 1 + (t > 0.4)),
}


@pytest.mark.parametrize("name", APERIODIC)
def test_a_variable_source_is_not_periodic(name):
    rng = np.random.default_rng(1)
    for _ in range(3):
        found = gl.frequency_search(draw(rng, *APERIODIC[name]), (0.5, 100), (0, 1), n=1)
        assert found.blocks > 0 and found.z2_left < Z2_OF_ONE_IN_1000


def test_events_at_one_instant_are_not_a_period():
    assert gl.frequency_search(np.full(100, 0.5), (1, 50), (0, 1), n=50, rng=1).p_value > 0.05


@pytest.mark.parametrize("spread", [0.15, 1])
def test_nightly_changes_are_not_a_period(spread):
    rng = np.random.default_rng(1)
    times = steady(rng, 5000, NIGHTS, rng.lognormal(0, spread, 12))
    assert gl.frequency_search(times, (0.1, 5), NIGHTS, n=100, rng=1).p_value > 0.005


@pytest.mark.parametrize("name", ["a burst", "a flare", "a hump", "a step"])
@pytest.mark.parametrize(("cycles", "share"), [(12.3, 0.5), (83.7, 0.8), (1500, 0.85)])
def test_a_period_keeps_its_significance_on_a_variable_source(name, cycles, share):
    def rate(t):
        return APERIODIC[name][1](t) * (1 + 0.3 * np.sin(2 * np.pi * cycles * t))

    rng = np.random.default_rng(1)
    band = (cycles / 2, 1.5 * cycles)
    found = [gl.frequency_search(draw(rng, 3000, rate), band, (0, 1), n=1) for _ in range(4)]
    np.testing.assert_allclose([each.frequency for each in found], cycles, atol=0.4)
    if name == "a burst" and cycles == 1500:
        share = 0.7  # it lasts about one cycle, so it has power of its own there
    if_steady = np.sqrt(3000 * 0.3**2 / 2)
    assert np.mean([each.local_significance for each in found]) > share * if_steady


@pytest.mark.parametrize("cycles", [3, 5, 40])
@pytest.mark.parametrize("sharpness", [0.5, 2])
def test_a_bright_period_is_not_taken_for_flares(cycles, sharpness):
    rng = np.random.default_rng(1)
    times = draw(rng, 5000, lambda t: np.exp(sharpness * np.sin(2 * np.pi * cycles * t)))
    found = gl.frequency_search(times, (1, 100), (0, 1), n=1)
    assert found.frequency == pytest.approx(cycles, abs=0.2) and found.significance > 5


def test_a_period_longer_than_the_nights():
    nights = np.arange(40)[:, None] + [0, 0.1]
    times = draw(np.random.default_rng(1), 3000, lambda t: 2 + np.sin(2 * np.pi * t / 3.9), nights)
    found = gl.frequency_search(times, (0.03, 0.5), nights, n=1)
    assert found.frequency == pytest.approx(1 / 3.9, rel=0.03) and found.significance > 6


def test_few_events_do_not_overstate_a_sharp_pulse():
    times = np.arange(8) + np.random.default_rng(1).normal(0.5, 0.01, 8)
    found = gl.frequency_search(times, [0.5, 1, 1.5], (0, 8), harmonics=10, n=1)
    # Eight uniform phases fall within 0.01 turns this often, and then have more power.
    assert found.frequency == 1 and found.p_value > 8 * 0.01**7


@pytest.mark.parametrize(
    "rounded",
    [
        lambda t: t.astype(np.float32),
        lambda t: t.astype(np.float32).astype(float),
        lambda t: t.astype(int),
        lambda t: np.round(t / 0.7) * 0.7,
    ],
)
def test_times_too_coarse_for_the_frequency_are_refused(rounded):
    times = rounded(1e7 + np.random.default_rng(1).uniform(1, 999, 4000))
    gti = (1e7, 1e7 + 1000)
    for band, harmonics in ((0.5, 1.5), 1), ((0.1, 0.3), 5):
        with pytest.raises(ValueError, match="times are rounded to steps of"):
            gl.frequency_search(times, band, gti, harmonics=harmonics)
    assert gl.frequency_search(times, (0.1, 0.3), gti, n=50, rng=1).p_value > 0.02


def test_memory_of_a_large_search():
    times = np.random.default_rng(1).uniform(0, 1e3, 10**5)
    tracemalloc.start()
    gl.frequency_search(times, np.linspace(1, 3, 10**4), (0, 1e3), n=5, rng=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gl.frequency_search([0.1, 0.5], (1, 2), NIGHTS), r"times\[1\] is 0.5"),
        (lambda: gl.frequency_search([0.1], (1, 2), [(0, 2), (1, 3)]), "overlap"),
        (lambda: gl.frequency_search([0.1], (0, 2), (0, 1)), "frequencies must be"),
        (lambda: gl.frequency_search([0.1], (1, 1e3), (0, 1e9)), "check the units"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_search_in_other_units():
    turns = np.random.default_rng(1).random(500)
    plain = gl.frequency_search(turns, (1, 20), (0, 1), n=1)
    times, gti = (Time(53945, t, format="mjd", scale="tt") for t in (turns, [0, 1]))
    assert gl.frequency_search(times, [1, 20] / u.d, gti, n=1).z2 == pytest.approx(
        plain.z2, rel=0.02
    )
    with pytest.raises(ValueError, match="all as quantities"):
        gl.frequency_search(turns * u.d, (1, 20), [0, 1] * u.d)


@pytest.mark.parametrize(
    ("events", "frequencies", "options", "message"),
    [
        (2000, (1, 3000), {"n": 10_000}, "n = 10000 toys .* hours; narrow frequencies, or lower n"),
        (2000, np.geomspace(1, 2, 100_000), {}, "n = 1000 toys .* space them evenly"),
        (5, (1, 1.01), {"n": 1e9}, "hours; .* lower n"),
        (200_000, np.geomspace(1, 2, 600_000), {"n": 1}, "hours for 200000 events"),
        (5, [1, 2, 3], {"harmonics": 10_000}, "lower harmonics"),
        (5, np.linspace(1, 2, 100_000), {"harmonics": 20}, "lower harmonics"),
    ],
)
def test_excessive_work_is_refused(events, frequencies, options, message):
    times = np.linspace(0, 1000, events)
    with little_memory(), pytest.raises(ValueError, match=message):
        gl.frequency_search(times, frequencies, (0, 1000), **options)


@pytest.mark.parametrize("rounded", [np.floor, np.round, np.ceil])
def test_many_events_in_each_frame_are_no_flares(rounded):
    rng = np.random.default_rng(1)
    times = rng.uniform(0, 1000, 16000)
    times = times[rng.random(16000) < 0.5 + 0.08 * np.sin(2 * np.pi * 0.11 * times)]
    exact, found = (
        gl.frequency_search(given, (0.01, 0.3), (0, 1000), rng=1)
        for given in (times, rounded(times))
    )
    assert found.blocks == 0
    assert found.significance == pytest.approx(exact.significance, rel=0.1)


def test_a_bright_period_of_many_cycles_keeps_its_power():
    rng = np.random.default_rng(1)
    times = rng.random(20000)
    times = times[rng.random(20000) < 0.5 + 0.2 * np.sin(2 * np.pi * 50 * times)]
    found = gl.frequency_search(times, (1, 200), (0, 1), rng=1)
    assert found.z2_left > 0.9 * found.z2 > 600


@pytest.mark.parametrize("harmonics", [2, 3])
@pytest.mark.parametrize("amplitudes", [(0.4, 0.0), (0.25, 0.4)])
def test_neither_a_subharmonic_nor_an_overtone_is_reported(harmonics, amplitudes):
    rng = np.random.default_rng(1)
    for _ in range(6):
        times = rng.uniform(0, 1, 4000)
        rate = 1 + np.sin(2 * np.pi * 61.3 * np.outer(times, [1, 2])) @ amplitudes
        times = times[2 * rng.random(4000) < rate]
        found = gl.frequency_search(times, (10, 200), (0, 1), harmonics=harmonics, n=10, rng=1)
        assert abs(found.frequency - 61.3) < 0.3


def test_a_narrow_pulse_is_not_taken_for_a_subharmonic():
    rng = np.random.default_rng(1)
    for _ in range(6):
        pulses = (rng.integers(61, size=300) + rng.normal(0.5, 0.03, 300)) / 61.3
        times = np.r_[rng.uniform(0, 1, 2000), pulses]
        found = gl.frequency_search(times, (10, 200), (0, 1), harmonics=2, n=10, rng=1)
        assert found.significance > 5 and "subharmonic" not in repr(found)


def test_toys_stop_once_the_answer_is_plain():
    times = np.random.default_rng(1).random(500)
    quick, long = (gl.frequency_search(times, (1, 100), (0, 1), n=n, rng=1) for n in (1000, 8000))
    assert int(quick.method.split()[0]) <= 40 / quick.p_value
    assert quick.p_value == pytest.approx(long.p_value, rel=0.5)


def with_dead_time(rng, amplitude=0.0):
    """300 counts a second for 10 s, of a source that would give 1200."""
    times = np.cumsum(0.0025 + rng.exponential(1 / 1200, 4000))
    times += amplitude / (2 * np.pi * 640) * np.sin(2 * np.pi * 640 * times)
    return times[(times > 0) & (times < 10)]


def test_dead_time_is_no_period_and_hides_none():
    rng = np.random.default_rng(1)
    found = [gl.frequency_search(with_dead_time(rng), (1, 1000), (0, 10), n=1) for _ in range(8)]
    assert all(each.significance < 3 for each in found)
    pulsed = gl.frequency_search(with_dead_time(rng, 0.3), (1, 1000), (0, 10), n=1)
    assert pulsed.frequency == pytest.approx(640, abs=0.1) and pulsed.significance > 6


@pytest.mark.parametrize("harmonics", [1, 2])
@pytest.mark.parametrize("kind", ["wandering", "drifting", "mixed"])
def test_frames_are_no_period(kind, harmonics):
    rng = np.random.default_rng(1)
    times = rng.uniform(0, 1000, 2000)
    if kind == "mixed":
        times[:600] = (times[:600] / 0.8).round() * 0.8
    else:
        lengths = rng.normal(1, 1e-3, 2000) if kind == "wandering" else np.linspace(1, 0.995, 2000)
        times = rng.choice(np.cumsum(0.5 * lengths), 2000)
    try:
        found = gl.frequency_search(times, (0.1, 3), (0, 1001), harmonics=harmonics, n=1)
    except ValueError as refusal:
        assert "times come in frames" in str(refusal)
    else:
        assert found.significance < 3


def test_a_sharp_pulse_on_a_fine_clock_is_no_frame():
    rng = np.random.default_rng(1)
    times = ((rng.integers(300, size=3000) + rng.normal(0.5, 0.015, 3000)) / 3.07).round(2)
    found = gl.frequency_search(times, (1, 5), (0, 300 / 3.07), n=1)
    assert found.frequency == pytest.approx(3.07, abs=0.01) and found.significance > 10


@pytest.mark.parametrize(("events", "size"), [(5, 50), (300, 5), (300, 12), (5000, 1001)])
def test_fourier_sums_are_the_plain_ones(events, size):
    rng = np.random.default_rng(1)
    times, weights = rng.uniform(-500, 500, events), rng.random(events)
    frequencies = np.linspace(-0.7, 31.3, size)
    expected = weights @ np.exp(2j * np.pi * np.outer(times, frequencies))
    np.testing.assert_allclose(fourier_sums(times, weights, frequencies), expected, atol=1e-7)


def test_a_few_events_that_are_listed_twice_are_no_frames():
    rng = np.random.default_rng(1)
    times = (rng.integers(3 * 10**6, size=1000) + rng.normal(0.5, 0.2, 1000)) / 29.7
    found = gl.frequency_search(np.r_[times, times[:10]], (29.699, 29.701), (-1, 1.02e5), n=1)
    assert found.significance > 10


def test_a_saturated_detector_is_no_pulsar():
    times = np.cumsum(0.01 + np.random.default_rng(0).exponential(1 / 10_000, 900))
    with pytest.raises(ValueError, match="dead time"):
        gl.frequency_search(times, (50, 150), (0, times[-1]), n=1)
