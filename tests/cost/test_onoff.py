import numpy as np
import pytest

import gammalike as gl
from tests.support import crab_like


def test_groups():
    n_off = [0, 1, 2, 5, 0, 0, 3, 1, 0]
    cost = gl.OnOff(np.ones(9), n_off, 1, min_off=3)
    assert cost.groups.tolist() == [0, 0, 0, 1, 2, 2, 2, 2, 2]
    assert cost(0.5) == pytest.approx(gl.wstat([3, 1, 5], [3, 5, 4], 1, [1.5, 0.5, 2.5]).sum())
    assert (cost.ndata, cost.pulls(1).shape, cost.prediction(1).shape) == (3, (3,), (9,))
    assert "9 bins merged into 3" in repr(cost)
    assert "9 bins merged into 3" in repr(gl.fit(cost, {"signal": 1}))
    cost.mask = np.arange(9) != 2
    assert cost.groups.tolist() == [0, 0, -1, 0, 1, 1, 1, 1, 1]


def test_groups_stay_within_rows():
    cost = gl.OnOff(np.ones((2, 3)), [[0, 0, 1], [3, 0, 3]], 1, min_off=3)
    assert cost.groups.tolist() == [[0, 0, 0], [1, 2, 2]]


def test_merging_bins_without_off_counts():
    assert gl.OnOff([3, 2], [0, 0], 0.2, min_off=1)(0) ** 0.5 == pytest.approx(4.232918)


def test_merging_keeps_the_background_estimate():
    fit = gl.fit(gl.OnOff([9, 8], [1, 2], [0.5, 2], min_off=3), {"signal": 1})
    assert 2 * fit.values[0] == pytest.approx(17 - 0.5 - 4, rel=1e-4)


@pytest.mark.parametrize(("mean", "alpha", "plain"), [(0.5, 1, 0.399), (0.1, 0.2, 0)])
def test_sparse_bins_are_unbiased_by_default(mean, alpha, plain):
    rng = np.random.default_rng(1)
    data = rng.poisson(2 * mean, 300_000), rng.poisson(mean / alpha, 300_000), alpha
    assert gl.fit(gl.OnOff(*data), {"signal": 1}).values[0] == pytest.approx(mean, rel=0.03)
    assert gl.fit(gl.OnOff(*data, min_off=0), {"signal": 1}).values[0] == pytest.approx(
        plain, abs=0.01
    )


@pytest.mark.slow
def test_faint_source_is_unbiased_and_covered():
    """3 % of the Crab at alpha 1. The amplitude may go negative, or its mean would be too high."""
    response, background = crab_like(124)
    truth, rng, n = 0.03 * 4.5e-11, np.random.default_rng(1), 300
    signal = response.fold(gl.spectra.power_law, truth, 2.6)
    results = {"auto": [], 0: []}
    for k in range(n):
        data = rng.poisson(signal + background), rng.poisson(background), 1
        for min_off, rows in list(results.items())[: 1 + (k < 30)]:
            cost = gl.OnOff(*data, response, gl.spectra.power_law, min_off=min_off)
            fit = gl.fit(
                cost, {"amplitude": truth}, fixed={"index": 2.6}, limits={"amplitude": None}
            )
            rows.append((fit.values[0] / truth, gl.upper_limit(fit, "amplitude").value >= truth))
    ratio, covered = np.transpose(results["auto"])
    assert abs(ratio.mean() - 1) < 3 * ratio.std() / np.sqrt(n) < 0.25
    assert covered.mean() > 0.95 - 3 * np.sqrt(0.05 * 0.95 / n)
    assert np.mean(results[0], axis=0)[1] < 0.6


def test_a_bright_source_keeps_its_shape_with_two_off_counts():
    on, off = np.zeros((2, 20))
    on[:14], off[[1, 4]] = [15, 15, 14, 12, 8, 7, 3, 3, 0, 2, 0, 1, 0, 2], 1
    data = on, off, 1, gl.Response(np.geomspace(1, 100, 21)), gl.spectra.power_law
    default, plain = (
        gl.fit(gl.OnOff(*data, min_off=k), {"amplitude": 100, "index": 2}) for k in ("auto", 0)
    )
    assert np.all(np.abs(default.values - plain.values) < 1.5 * plain.errors)
    assert np.all(default.errors < 1.7 * plain.errors)


def test_an_uncertain_alpha_is_sent_to_background_scale():
    with pytest.raises(TypeError, match="background_scale"):
        gl.OnOff(5, 20, gl.Normal(0.2, 0.01))
