"""Gammapy's models in our costs, against their own values."""

import pickle
import warnings

import numpy as np
import pytest
from astropy import units as u
from iminuit import Minuit
from iminuit.cost import LeastSquares, NormalConstraint

import gammalike as gl
from gammalike.inputs.identity import adapted

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    models = pytest.importorskip("gammapy.modeling.models")
    from gammapy.modeling import Parameter

FLUX = u.Unit("cm-2 s-1 TeV-1")
ENERGY = np.geomspace(0.2, 30, 25)
EDGES = np.array([1.0, 2, 4, 8, 16])
ON, OFF = [210, 80, 27, 6], [150, 60, 21, 9]
START = {"amplitude": 1e-11, "index": 2}


def on_off(model, **options):
    return gl.OnOff(ON, OFF, 0.2, gl.Response(EDGES, 1e13), model, **options)


def absorption(redshift=0.1):
    energy, z = np.geomspace(0.01, 100, 30), np.linspace(0, 1, 11)
    table = np.exp(-3 * np.outer(z, np.sqrt(energy)))
    return models.EBLAbsorptionNormSpectralModel(energy * u.TeV, z, table, redshift, 1.0)


def template():
    energy = np.geomspace(100, 1e5, 20) * u.GeV
    return models.TemplateSpectralModel(energy, 3e-4 * energy.value**-2.3 * u.Unit("m-2 s-1 GeV-1"))


def every_kind():
    needs_arguments = {"Compound", "Template", "TemplateND", "Scale", "Naima", "EBLAbsorptionNorm"}
    for kind in models.SPECTRAL_MODEL_REGISTRY:
        if kind.__name__.removesuffix("SpectralModel") not in needs_arguments | {"PiecewiseNorm"}:
            yield kind()
    yield models.PiecewiseNormSpectralModel([1, 3, 10] * u.TeV, [1, 2, 1.5])
    yield models.ScaleSpectralModel(template())
    yield template() * models.PowerLawNormSpectralModel()
    yield models.LogParabolaSpectralModel() * absorption() + models.GaussianSpectralModel()


@pytest.mark.parametrize("model", [*every_kind()], ids=lambda model: type(model).__name__)
def test_every_kind_gives_its_own_values_in_any_units(model):
    rng = np.random.default_rng(1)
    for parameter in model.parameters:
        parameter.frozen = False
        bases = {u.TeV: u.GeV, u.cm: u.m}
        unit = parameter.unit
        other = np.prod(
            [bases.get(b, b) ** p for b, p in zip(unit.bases, unit.powers, strict=True)]
        )
        parameter.quantity = parameter.quantity.to(other if unit.bases else unit)
    function = pickle.loads(pickle.dumps(adapted(model)))
    for parameter in model.parameters:
        parameter.value = (parameter.value or 0.1) * rng.uniform(0.8, 1.2)
    expected = model(ENERGY * u.TeV)
    is_flux = expected.unit.is_equivalent(FLUX)
    expected = expected.to_value(FLUX if is_flux else "")
    np.testing.assert_allclose(function(ENERGY, *model.parameters.value), expected, rtol=1e-9)
    in_kev = function.in_unit("keV")(ENERGY * 1e9, *model.parameters.value)
    np.testing.assert_allclose(in_kev * (1e9 if is_flux else 1), expected, rtol=1e-9, atol=1e-290)


def test_values_limits_and_units_come_along_and_the_object_stays():
    model = models.PowerLawSpectralModel(amplitude="1e-7 m-2 s-1 TeV-1", reference="1000 GeV")
    model.index.max = 5
    before = model.to_dict(full_output=True)
    cost = on_off(model)
    fit, plain = gl.fit(cost), gl.fit(on_off(gl.spectra.power_law), START)
    assert cost.limits == {"index": (-np.inf, 5), "amplitude": None}
    assert fit.values["amplitude"] == pytest.approx(1e4 * plain.values["amplitude"], rel=1e-4)
    assert u.Unit(fit.units["amplitude"]) == "m-2 s-1 TeV-1"
    assert fit.units["amplitude"].removeprefix("1") in repr(fit)
    assert gl.integral_flux(fit, 1).value / gl.integral_flux(plain, 1).value == pytest.approx(1)
    assert Minuit(cost, **cost.start_values).migrad().fval == pytest.approx(fit.fval, abs=1e-3)
    np.testing.assert_equal(model.to_dict(full_output=True), before)


def test_later_changes_of_the_object_reach_only_new_costs():
    model = models.PowerLawSpectralModel() * absorption(0.1)
    near = on_off(model)
    before = near(2.0, 1e-11)
    model.model2.redshift.value = 0.3
    far = on_off(model)
    assert near(2.0, 1e-11) == before != far(2.0, 1e-11)
    assert (near + far)(2.0, 1e-11) == pytest.approx(before + far(2.0, 1e-11))


def test_the_limit_on_a_flux_is_positive_after_a_deficit():
    def limit(model):
        cost = gl.Chi2(gl.Response([1, 2, 4, 8], 1e13), [-30, -10, -5], [10, 5, 3], model)
        return gl.upper_limit(gl.fit(cost, amplitude=1e-12, fixed={"index": 2}), "amplitude").value

    assert limit(models.PowerLawSpectralModel()) / limit(gl.spectra.power_law) == pytest.approx(
        1, 1e-3
    )


def test_one_object_is_one_model():
    model = models.PowerLawSpectralModel() * absorption()
    total = pickle.loads(pickle.dumps(on_off(model) + on_off(model)))
    assert total[0].model is total[1].model
    assert gl.decorrelation_energy(gl.fit(total)).energy == pytest.approx(
        gl.decorrelation_energy(gl.fit(on_off(model))).energy, rel=1e-3
    )


def test_names_in_a_compound_model():
    first, second = models.PowerLawSpectralModel(), models.PowerLawSpectralModel(index=3)
    assert on_off(first + second).parameters == ("index_0", "amplitude_0", "index_1", "amplitude_1")
    first.index.frozen = True
    assert on_off(first + second).parameters == ("amplitude_0", "index_1", "amplitude_1")
    first.index = second.index
    cost = on_off(first + second)
    assert cost.start_values == {"index": 3, "amplitude_0": 1e-12, "amplitude_1": 1e-12}
    assert cost(2.5, 1e-11, 2e-11) == pytest.approx(on_off(gl.spectra.power_law)(3e-11, 2.5))


def test_a_component_is_found_in_the_fit_of_the_whole():
    continuum = models.PowerLawSpectralModel()
    line = models.GaussianSpectralModel(mean="3 TeV", sigma="0.2 TeV")
    line.mean.frozen = line.sigma.frozen = True
    fit = gl.fit(on_off(continuum + line))
    flux = gl.integral_flux(fit, 1, 10, model=line)
    assert flux.value / fit.values["amplitude_1"] == pytest.approx(1)


def test_clashes_in_a_sum_are_refused():
    model = models.PowerLawSpectralModel()
    with pytest.raises(ValueError, match=r"amplitude is in .*cm2.* and in .*\bm2"):
        on_off(model) + on_off(models.PowerLawSpectralModel(amplitude="1e-7 m-2 s-1 TeV-1"))
    with pytest.raises(ValueError, match="amplitude of one model is amplitude_0 of another"):
        on_off(model) + on_off(model + models.GaussianSpectralModel())
    per_run = on_off(model, name=["index", "a"]) + on_off(model, name=["index", "b"])
    assert per_run.start_values == {"index": 2, "a": 1e-12, "b": 1e-12}


def test_a_spectrum_in_another_energy_unit():
    model = models.PowerLawSpectralModel() * absorption()
    response = gl.Response(EDGES * 1e9, 1e13)
    spectrum = gl.Spectrum(ON, response, n_off=OFF, alpha=0.2, energy_unit="keV")
    in_kev, in_tev = gl.fit(spectrum.cost(model)), gl.fit(on_off(model))
    np.testing.assert_allclose(in_kev.values, in_tev.values, rtol=1e-4)
    by_hand = gl.OnOff(ON, OFF, 0.2, spectrum.response, model)
    assert by_hand(*in_tev.values) == pytest.approx(in_tev.fval, abs=1e-4)
    assert spectrum.response.fold(model) == pytest.approx(gl.Response(EDGES, 1e13).fold(model))
    for chosen in (None, model):
        band = gl.flux_band(in_kev, [2e9], chosen)
        np.testing.assert_allclose(band.flux * 1e9, gl.flux_band(in_tev, [2]).flux, rtol=1e-4)


def test_values_that_are_quantities_are_converted_to_the_models_own_unit():
    model = models.PowerLawSpectralModel(amplitude="1e-7 m-2 s-1 TeV-1")
    cost, amplitude = on_off(model), 3e-11 * FLUX
    assert cost.x.fold(model, 2, amplitude) == pytest.approx([150, 75, 37.5, 18.75])
    assert cost.arguments({"amplitude": amplitude}) == pytest.approx([2, 3e-7])
    assert cost.model(2000 * u.GeV, amplitude=amplitude) * 1e11 == pytest.approx(0.75)
    assert gl.fit(cost).to_dict()["unit"].tolist() == ["", str(model.amplitude.unit)]


def test_a_narrow_frozen_line_in_other_units():
    line = models.GaussianSpectralModel(mean="3217 GeV", sigma="1 MeV")
    line.mean.frozen = line.sigma.frozen = True
    assert gl.Response(EDGES, 1e13).fold(line) == pytest.approx([0, 10, 0, 0], abs=1e-6)


def test_a_subclass_keeps_its_own_formula():
    class Flatter(models.PowerLawSpectralModel):
        index = Parameter("index", 2.0)
        amplitude = Parameter("amplitude", "1e-12 cm-2 s-1 TeV-1")

        @staticmethod
        def evaluate(energy, index, amplitude):
            return amplitude * (energy / u.TeV) ** (1 - index)

    assert on_off(Flatter())(3.5, 1e-11) == pytest.approx(on_off(gl.spectra.power_law)(1e-11, 2.5))


def test_a_slow_model_is_called_once_for_neighbouring_rows_with_the_same_values():
    calls = []

    class Counted(models.SpectralModel):
        index = Parameter("index", 2.0)

        @staticmethod
        def evaluate(energy, index):
            calls.append(index)
            return (energy / u.TeV) ** -index * FLUX

    function = adapted(Counted())
    energy = np.geomspace(1, 100, 15).reshape(5, 3)
    index = np.array([[2.5], [2.5], [2.5], [3.0], [3.0]])
    calls.clear()
    np.testing.assert_allclose(function(energy, index), energy**-index)
    assert len(calls) == 2


def test_points_tables_and_events_take_a_model():
    model, plain = models.PowerLawSpectralModel(), gl.spectra.power_law
    x, y = np.array([1.0, 3, 10]), np.array([4e-11, 3e-12, 1e-13])
    grid = np.linspace(0, 1e-10, 9)
    for make in (
        lambda f: gl.Chi2(1e3 * x * u.GeV, y * FLUX, 0.1 * y * FLUX, f),
        lambda f: gl.Tabulated(grid, (grid / 1e-11 - 3) ** 2, 2.0, f),
        lambda f: gl.Unbinned(x, f, (1, 20), efficiency=1e11),
    ):
        assert make(model).start_values == {"index": 2, "amplitude": 1e-12}
        assert make(model)(2.4, 3e-11) == pytest.approx(make(plain)(3e-11, 2.4))


@pytest.mark.parametrize(
    "model",
    [models.PowerLawSpectralModel() * absorption(), models.BrokenPowerLawSpectralModel()],
    ids=["absorbed", "broken"],
)
def test_a_batch_gives_each_row(model):
    signal = on_off(model).signal
    rows = np.outer([1.1, 1.3, 1.7], model.parameters.free_parameters.value)
    with np.errstate(all="ignore"):
        batch = signal([column[:, None] for column in rows.T])
    np.testing.assert_allclose(batch, [signal(row.tolist()) for row in rows], rtol=1e-4)


def test_refusals():
    model = models.PowerLawSpectralModel()
    sed = [1e-11, 1e-12] * u.Unit("erg cm-2 s-1")
    with pytest.raises(ValueError, match=r"result is in .*TeV.*does not convert to TeV /"):
        gl.Chi2([1, 2], sed, 0.1 * sed, model)
    with pytest.raises(ValueError, match="does not convert to a pure number"):
        gl.CStat([3, 4], [1, 2], model)
    with pytest.raises(ValueError, match="is in s, which does not convert to TeV"):
        gl.Unbinned([1, 2] * u.s, model, (0.5, 3))
    with pytest.raises(TypeError, match="pass its spectral_model"):
        on_off(models.SkyModel(model))
    model.index.prior = models.GaussianPrior(mu=2, sigma=0.1)
    with pytest.raises(ValueError, match="prior on index"):
        on_off(model)


def test_a_plain_function_shares_only_parameters_in_the_base_units(tmp_path):
    plain = gl.spectra.power_law
    in_m2 = models.PowerLawSpectralModel(amplitude="1e-7 m-2 s-1 TeV-1")
    in_cm2 = models.PowerLawSpectralModel(amplitude="1e-11 cm-2 s-1 TeV-1")
    of_plain, of_m2 = gl.fit(on_off(plain), START), gl.fit(on_off(in_m2))
    gl.save(of_m2, tmp_path / "fit.json")
    loaded = gl.load(tmp_path / "fit.json")
    squares = LeastSquares([1, 2], [4e-11, 7e-12], 1e-12, plain)
    for call in (
        lambda: gl.integral_flux(of_plain, 1, model=in_m2),
        lambda: gl.integral_flux(of_m2, 1, model=plain),
        lambda: gl.flux_points(of_m2, [1, 16], plain),
        lambda: gl.decorrelation_energy(loaded, plain),
        lambda: on_off(in_m2) + on_off(plain),
        lambda: on_off(plain) + on_off(plain) + on_off(in_m2),
        lambda: on_off(in_m2) + squares,
    ):
        with pytest.raises(ValueError, match=r"amplitude is in .*\bm2.* plain function .*cm2"):
            call()

    flux = gl.flux_band(of_plain, [2]).flux
    assert gl.flux_band(of_plain, [2], in_cm2).flux == pytest.approx(flux, rel=1e-9, abs=0)
    assert gl.decorrelation_energy(loaded, in_m2).flux < 1e-9
    assert len(on_off(in_cm2) + on_off(plain)) == 2
    assert len(on_off(in_m2) + on_off(plain, name=["other", "index"])) == 2
    assert len(on_off(in_m2) + NormalConstraint("amplitude", 4e-7, 1e-8)) == 2


def test_a_flux_is_no_density_of_events():
    flux = models.PowerLawSpectralModel()
    for efficiency in (1, gl.Normal(1.1, 0.2)):
        with pytest.raises(ValueError, match=r"cm2.* to 1 / TeV.* give the exposure"):
            gl.Unbinned(ENERGY, flux, (0.1, 50), efficiency=efficiency)
    exposed = gl.Unbinned(ENERGY, flux, (0.1, 50), efficiency=1e13)
    plain = gl.Unbinned(ENERGY, gl.spectra.power_law, (0.1, 50))
    assert exposed(2, 1e-12) == pytest.approx(plain(10, 2))
    assert np.isfinite(gl.Unbinned(ENERGY, flux, (0.1, 50), extended=False)(2, 1e-12))


def test_what_is_left_unlinked_is_not_merged():
    first, second = models.PowerLawSpectralModel(), models.PowerLawSpectralModel()
    assert (on_off(first) + on_off(second)).parameters == ("index", "amplitude")
    second.index = first.index
    with pytest.raises(ValueError, match="linked in some parameters but not in amplitude"):
        on_off(first) + on_off(second)
    total = on_off(first) + on_off(second, name=["index", "other"])
    assert total.parameters == ("index", "amplitude", "other")


def test_a_flux_is_not_shared_with_points_of_energy_flux():
    sed = [4e-11, 2e-11] * u.Unit("erg cm-2 s-1")
    points = gl.Chi2([1, 3], sed, 0.1 * sed, gl.spectra.power_law)
    with pytest.raises(ValueError, match=r"amplitude is in .* in one term and in TeV / "):
        on_off(models.PowerLawSpectralModel()) + points


def test_a_background_of_events_brings_its_values():
    from astropy.modeling.powerlaws import PowerLaw1D

    background = PowerLaw1D(100, 1, 2.7, fixed={"x_0": True})
    cost = gl.UnbinnedOnOff(
        [1.5],
        [2.0],
        0.2,
        gl.Response(EDGES, 1e13),
        models.PowerLawSpectralModel(),
        background,
        background_name=["rate", "slope"],
    )
    assert cost.start_values == {"index": 2, "amplitude": 1e-12, "rate": 100, "slope": 2.7}
