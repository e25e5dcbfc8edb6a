import numpy as np
import pytest

import gammalike as gl


@pytest.mark.parametrize("seed", range(12))
def test_a_start_outside_the_tables_leads_to_the_minimum_inside(seed):
    rng = np.random.default_rng(seed)
    model = gl.spectra.power_law
    energy = np.geomspace(0.3, 30, rng.integers(3, 12))
    truth = {"amplitude": 10 ** rng.uniform(-13, -10), "index": rng.uniform(1.5, 3.2)}
    error = model(energy, **truth) * 10 ** rng.uniform(-2, -1) * energy**0.5
    flux = rng.normal(model(energy, **truth), error)
    values = np.linspace(np.maximum(flux - 5 * error, 0), flux + 5 * error, 15).T
    cost = gl.Tabulated(values, ((values.T - flux) / error).T ** 2, energy, model)
    start = np.array([10 ** rng.uniform(-20, -5), 2])
    assert cost(*start) == np.inf
    found = gl.fit(cost, dict(zip(truth, start, strict=True))).values
    expected = gl.fit(gl.Chi2(energy, flux, error, model), truth)
    assert cost(*found) == pytest.approx(expected.fval, abs=1e-2)


@pytest.mark.parametrize("start", [0.01, 0.1, 50, 1000])
def test_a_break_that_starts_outside_the_data(start):
    energy = np.geomspace(0.3, 30, 40)
    model = gl.spectra.broken_power_law
    cost = gl.CStat(model(energy, 100, 0.5, 1.5, 13), energy, model)
    fit = gl.fit(cost, {"amplitude": 30, "index1": 1, "index2": 2, "e_break": start})
    assert list(fit.values) == pytest.approx([100, 0.5, 1.5, 13], rel=1e-3)
