"""The batched TS against dense profile scans and single fits."""

from functools import partial

import numpy as np
import pytest
from iminuit.cost import NormalConstraint
from scipy.optimize import minimize

import gammalike as gl
from tests.support import crab_like
from tests.toys.cases import X, assert_agree, falling, fitted


@pytest.mark.parametrize("mean", [17, 0.4, 0.1])
def test_tested_index(mean):
    cost = gl.CStat(falling(mean), X, gl.spectra.power_law)
    fit = gl.fit(cost, {"amplitude": 1, "index": 2}, limits={"index": (-2, 6)})
    sample, ts = fitted(fit, {"index": 1.5})
    counts = sample.parts[0].term.data[0]

    def cost_at(index):
        return gl.cstat(counts, counts.sum(1)[:, None] * X**-index / np.sum(X**-index)).sum(1)

    assert_agree(ts, cost_at(1.5) - np.min([cost_at(i) for i in np.linspace(-2, 6, 1601)], axis=0))


def scipy_minimum(toy, start, errors, free):
    def cost(u):
        x = start.copy()
        x[free] += u * errors[free]
        return toy.values(x[:, None])[0]

    with np.errstate(all="ignore"):
        return minimize(cost, np.zeros(len(free))).fun


def test_sum_with_every_kind_of_term_matches_scipy():
    response, background = crab_like(8)
    model, shared = gl.spectra.power_law, gl.Normal(1, 0.15)
    signal = response.fold(model, 2e-11, 2.5)
    flux = model(X[::6], 2e-11, 2.5)
    cost = (
        gl.OnOff(
            signal + background,
            5 * background,
            0.2,
            response,
            model,
            efficiency=shared,
            energy_scale=gl.LogNormal(1, 0.1),
            background_scale=gl.Normal(1, 0.1),
        )
        + gl.CStat(0.8 * signal, response, model, efficiency=gl.Binomial(40, 50, name="cuts"))
        + gl.Chi2(X[::6], flux, flux / 5, model, yerror_upper=flux / 4, efficiency=shared)
        + NormalConstraint("index", 2.5, 0.3)
    )
    fit = gl.fit(cost, {"amplitude": 1e-11, "index": 2})
    sample, ts = fitted(fit, {"index": 2.5}, 10)
    for row in range(10):
        toy = sample.take([row])
        start = np.array(fit.values)
        best = scipy_minimum(toy, start, fit.errors, list(range(len(start))))
        start[1] = 2.5
        null = scipy_minimum(toy, start, fit.errors, [0, *range(2, len(start))])
        assert ts[row] == pytest.approx(null - best, abs=1e-3)


@pytest.mark.parametrize("unit", [1e-26, 1e12])
def test_any_parameter_scale(unit):
    def toys(unit):
        cost = gl.CStat(falling(5), X, partial(gl.spectra.power_law, unit=unit), background=1)
        fit = gl.fit(cost, {"amplitude": 10 / unit, "index": 2}, limits={"index": (0, 4)})
        return gl.toys.null_distribution(fit, {"amplitude": 0}, n=300, rng=1).ts

    np.testing.assert_allclose(toys(unit), toys(1), atol=1e-3)
