"""Differential sensitivity."""

import numpy as np
import pytest

import gammalike as gl
from tests.astro.asimov import asimov_fit


def test_a_source_at_the_sensitivity_has_five_sigma():
    fit = asimov_fit()
    found = gl.differential_sensitivity(fit.cost, fit.values, [0.7, 3, 28], min_counts=0)
    for k, (low, high) in enumerate(zip(found.e_min, found.e_max, strict=True)):
        faint = asimov_fit(found.flux[k] * found.energy[k] ** 2.6).cost
        faint.mask = (faint.x.edges[:-1] >= low) & (faint.x.edges[1:] <= high)
        assert gl.summed(faint).significance() == pytest.approx(5, rel=1e-3)


SHAPE = {"amplitude": 1e-11, "index": 2}


def instrument(n_off, exposure=1e13, alpha=0.2, **options):
    response = gl.Response([1, 2], exposure)
    return gl.OnOff([0], [n_off], alpha, response, gl.spectra.power_law, **options)


def test_an_uncertain_background():
    scale = gl.Normal(1, 0.1)
    found = gl.differential_sensitivity(instrument(3000, background_scale=scale), SHAPE, [1, 2])
    expected = gl.Counting(0, 3000, 0.2, background_scale=scale).sensitivity()
    assert found.excess[0] == pytest.approx(expected, rel=1e-4) == pytest.approx(344.7, rel=2e-3)


def test_equal_runs_are_one_long_run():
    runs, one = sum(instrument(100) for _ in range(4)), instrument(400, 4e13)
    found, expected = (gl.differential_sensitivity(cost, SHAPE, [1, 2]) for cost in (runs, one))
    assert found.flux == pytest.approx(expected.flux, rel=1e-4, abs=0)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_more_instruments_never_do_harm(seed):
    rng = np.random.default_rng(seed)
    scales = [gl.Normal(1, 0.03, name=name) if rng.random() < 0.3 else 1 for name in "abcd"]
    costs = [
        instrument(
            10 ** rng.uniform(0, 7),
            10 ** rng.uniform(12, 15),
            rng.uniform(0.05, 1),
            background_scale=k,
        )
        for k in scales
    ]
    fluxes = [
        gl.differential_sensitivity(sum(costs[:k]), SHAPE, [1, 2]).flux[0] for k in range(1, 5)
    ]
    assert np.all(np.diff(np.log(fluxes)) < 1e-3)


def test_a_band_without_data():
    found = gl.differential_sensitivity(instrument(100), SHAPE, [1, 2, 4])
    assert found.criterion.tolist() == ["significance", "no data"] and np.isnan(found.flux[1])


def test_a_power_law_stands_in_where_the_shape_vanishes():
    def ending(energy, amplitude):
        return np.where(energy < 1.9, amplitude * energy**-2, 0)

    def found(model, values, **options):
        cost = gl.OnOff([0, 0, 0], [150, 60, 21], 0.2, gl.Response([1, 2, 4, 8], 1e13), model)
        return gl.differential_sensitivity(cost, values, [1, 4, 8], **options)

    assumed = found(ending, {"amplitude": 1e-11}, index=2.5)
    plain = found(gl.spectra.power_law, SHAPE | {"index": 2.5})
    np.testing.assert_allclose(assumed.flux, plain.flux, rtol=1e-6)
    assert "index 2.5 is assumed" in assumed.notes[0]
