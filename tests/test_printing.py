"""Numbers rounded to their errors, units, notebooks, and what objects show of themselves."""

import inspect
import pydoc
import re
from functools import partial

import numpy as np
import pytest
from astropy import units as u
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from pytest import approx

import gammalike as gl
from gammalike.printing import between, measured

PL = gl.spectra.power_law
FLUX = "/ (cm2 s TeV)"


def spectrum(model=PL, exposure=1e13, amplitude=1e-11):
    response = gl.Response([1, 2, 4, 8, 16], exposure)
    cost = gl.OnOff([210, 80, 27, 6], [150, 60, 21, 9], 0.2, response, model)
    return gl.fit(cost, amplitude=amplitude, index=2)


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.827, 0.119), "0.83 +- 0.12"),
        ((0.827, 0.367), "0.8 +- 0.4"),
        ((9.96, 0.09996), "9.96 +- 0.10"),
        ((1500.4, 42), "1500 +- 40"),
        ((123456, 23456), "123000 +- 23000"),
        ((-1e-20, 1e-13), "(0.0 +- 1.0)e-13"),
        ((16, 0, 5.6), "16 +6 -0"),
        ((2.0, 1.0, np.inf), "2 +inf -1"),
        ((1e19, 4e18), "(1.0 +- 0.4)e19"),
    ],
)
def test_rounding(numbers, text):
    assert measured(*numbers) == text


@settings(derandomize=True, deadline=None)
@given(st.floats(-1, 1), st.floats(-10, 1), st.integers(-40, 40))
def test_rounding_moves_a_value_by_little_of_its_error(value, log_error, exponent):
    value, error = value * 10.0**exponent, 10.0 ** (log_error + exponent)
    best, spread, power = re.fullmatch(
        r"\(?(\S+) \+- ([\d.]+)\)?(.*)", measured(value, error)
    ).groups()
    assert abs(float(best + power) - value) < 0.15 * error
    assert float(spread + power) == approx(error, rel=0.15, abs=0)


def test_the_ends_of_a_range_of_dates_differ():
    assert between(60000.1231, 60000.1252) == "60000.1231 to 60000.1252"


def test_fluxes_have_their_units():
    fit = spectrum()
    assert f"(4.3 +- 0.4)e-11 {FLUX}" in str(fit)
    for result in (
        gl.interval(fit, "amplitude"),
        gl.upper_limit(fit, "amplitude"),
        gl.profile(fit, "amplitude", size=3),
        gl.contour(fit, "index", "amplitude", size=8),
        gl.decorrelation_energy(fit),
        gl.flux_points(fit, [1, 4, 16]),
    ):
        assert FLUX in str(result)
    assert "e-11 / (cm2 s)" in str(gl.integral_flux(fit, 1))
    assert "TeV / (cm2 s)" in str(gl.energy_flux(fit, 1, 10))
    assert f"(43 +- 4) x 1e-12 {FLUX}" in str(spectrum(partial(PL, unit=1e-12), amplitude=10))


def test_off_counts_with_a_model_take_no_unit_away():
    def background(energy, rate):
        return rate / energy**2

    edges = [1, 2, 4, 8]
    on = gl.CStat([40, 15, 6], gl.Response(edges, 1e12), PL, background=background)
    off = gl.CStat([9, 4, 2], gl.Response(edges, 1), background)
    fit = gl.fit(on + off, amplitude=1e-11, index=2, rate=10)
    assert "/ (cm2 s)" in str(gl.integral_flux(fit, 1))


def test_no_unit_is_made_up():
    assert "cm2" not in str(spectrum(exposure=1, amplitude=100))
    assert "cm2" not in str(spectrum(lambda e, amplitude, index: amplitude * e**-index))
    rates = [4, 1] / u.s
    printed = str(gl.fit(gl.Chi2([1, 2], rates, rates / 10, PL), amplitude=1, index=1))
    assert "(4.0 +- 0.4) / s" in printed


def test_a_limit_is_a_number():
    limit = gl.Counting(12, 20, 0.25).upper_limit()
    assert (float(limit), f"{limit:.1f}", f"{limit}") == (limit.value, "14.7", str(limit))
    many = gl.Counting(np.arange(8), 20, 0.25).upper_limit()
    assert f"{many.value[-1]:.4g}" in str(many)
    with pytest.raises(TypeError, match="several experiments"):
        float(many)


def test_start_values_by_keyword():
    assert gl.fit(gl.CStat(16), signal=9).values["signal"] == approx(16, rel=1e-4)
    with pytest.raises(TypeError, match="both"):
        gl.fit(gl.CStat(16), {"signal": 3}, signal=9)
    with pytest.raises(ValueError, match="sigal"):
        gl.fit(gl.CStat(16), sigal=9)


def test_a_notebook_shows_what_minuit_does():
    fit, figures = spectrum(), plt.get_fignums()
    page = fit._repr_html_()
    assert f">{fit.covariance.correlation()[0, 1]:.2f}<" in page
    assert re.search("<th[^>]*>lower bound", page) and "valid" in page and "<img" in page
    assert plt.get_fignums() == figures
    assert "<img" not in gl.fit(lambda a: (a - 1) ** 2, a=0)._repr_html_()
    assert re.search("<th[^>]*>flux", gl.flux_points(fit, [1, 16])._repr_html_())


def test_objects_list_no_internals():
    fit = spectrum()
    assert {"values", "covariance", "minuit"} <= set(dir(fit))
    assert not {"objective", "root", "bank"} & set(dir(fit))
    assert {"n_on", "prediction", "parameters"} <= set(dir(fit.cost))
    assert "fitted_terms" not in pydoc.render_doc(gl.OnOff)

    class Own(gl.Cost):
        def mine(self): ...

    assert "mine" in dir(Own)


@pytest.mark.parametrize("module", [gl, gl.toys, gl.plot, gl.spectra, gl.psf])
def test_signatures_are_short(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if callable(thing) and not name.endswith("Error"):
            assert "numpy._typing" not in str(inspect.signature(thing)), name


def test_a_function_does_not_get_the_unit_of_its_parameter():
    fit = gl.fit(spectrum(), fixed={"index": 2.5})
    for helper in (gl.interval, gl.upper_limit):
        assert helper(fit, lambda amplitude: amplitude / 3.8e-11).unit == ""
    assert "cm2" not in str(gl.integral_flux(fit, 1, 9, lambda e, amplitude: amplitude * e))
    assert "cm2" in str(gl.integral_flux(fit, 1, 9, PL))


def test_rates_are_no_fluxes():
    fit = spectrum(lambda e, amplitude, index: amplitude * e**-index, 1000 * u.s, 0.1)
    assert "cm2" not in f"{gl.flux_points(fit, [1, 16])}{gl.flux_band(fit, [2])}"
    assert "cm" not in gl.plot.spectrum(fit).get_ylabel()


def test_a_sum_has_one_energy_unit():
    response = gl.Response([1, 2, 4, 8], 1e13)
    kev = gl.Spectrum([100, 50, 20], response, energy_unit="keV").cost(PL)
    plain = gl.CStat([100, 50, 20], gl.Response([1, 2, 4, 8], 1e13), PL)
    for cost in (kev + plain, plain + kev):
        assert "s keV)" in str(gl.fit(cost, amplitude=1e-11, index=2))
    flux = [3e-3, 1e-4] * u.Unit("cm-2 s-1 keV-1")
    points = gl.Chi2([1, 10] * u.keV, flux, 0.1 * flux, PL, energy_unit="keV")
    fit = gl.fit(points, amplitude=1e-3, index=2)
    assert "keV / (cm2 s)" in str(gl.energy_flux(fit, 1, 10))


def test_dates_keep_their_digits():
    fit = gl.fit(lambda a, b: ((a - 60000.123456) / 2e-5) ** 2, a=60000.1, fixed={"b": 2460000.75})
    assert "< 60000.1234889" in str(gl.upper_limit(fit, "a")) and "2460000.75" in str(fit)
    assert "a = 60000.1234 " in str(gl.wilks(fit, {"a": 60000.1234}))
    curve = gl.variability([10, 30, 2], [20] * 3, 0.2, 1, time=60000 + np.array([3, 1, 2]) / 1e3)
    assert "60000.002" in str(curve.light_curve)


def test_a_figure_that_fails_is_left_out():
    class Own(gl.Cost):
        def statistic(self, args):
            return (args[0] - 1) ** 2

        def visualize(self, args):
            plt.subplots()
            raise IndexError

    figures = plt.get_fignums()
    assert "<img" not in gl.fit(Own({"a": None}), a=0)._repr_html_()
    assert plt.get_fignums() == figures
