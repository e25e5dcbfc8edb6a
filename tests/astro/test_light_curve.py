"""Light curves against fluxes that are known, and against Gammapy's estimator."""

import warnings
from dataclasses import replace
from typing import Annotated

import numpy as np
import pytest
from astropy import units as u
from astropy.time import Time
from pytest import approx

import gammalike as gl
from tests.support import case, real

PL = gl.spectra.power_law
EDGES = np.array([1.0, 2, 4, 8])
START = {"amplitude": 1e-11, "index": 2}
FLUXES = np.array([1, 3, 2]) * 1e-11  # above 1 TeV, for an index of 2


def nights(background=None):
    """Spectra without noise, whose exposures and thresholds differ."""
    spectra = []
    for i, flux in enumerate(FLUXES):
        response = gl.Response(EDGES, exposure=1e13 * (i + 1) * np.array([0.5, 1, 2]))
        spectra.append(
            gl.Spectrum(
                response.fold(PL, flux, 2) + 10,
                response,
                good=np.arange(3) >= i,
                name=f"night {i}",
                start=60000 + i,
                stop=60000.5 + i,
                **background or {"n_off": [50, 100, 20], "alpha": [0.2, 0.1, 0.5]},
            )
        )
    return spectra


def shape():
    return gl.fit(nights()[0].cost(PL), START)


@pytest.mark.parametrize(("energy_range", "share"), [((1, np.inf), 1), ([2e3, 8e3] * u.GeV, 3 / 8)])
def test_fluxes_do_not_depend_on_exposure_or_threshold(energy_range, share):
    found = gl.light_curve(nights(), shape(), energy_range)
    assert found.light_curve.flux == approx(share * FLUXES, rel=1e-3, abs=0)
    assert list(found.light_curve.time) == [60000.25, 60001.25, 60002.25]
    assert found.significance > 4


@pytest.mark.parametrize("error", [None, 2])
def test_a_modelled_background_gives_the_errors_of_its_own_cost(error):
    spectra = nights({"background": 10, "background_error": error})
    curve = gl.light_curve(spectra, shape(), (4, 8), rng=1).light_curve
    cost = spectra[2].cost(lambda e, flux: 8 * flux / e**2, (4, 8))
    ends = gl.interval(gl.fit(cost, {"flux": 1e-12}), "flux")
    expected = ends.best, ends.upper - ends.best
    assert (curve.flux[2], curve.flux_errp[2]) == approx(expected, rel=2e-3, abs=0)


def test_a_spectrum_outside_the_range_is_named():
    found = gl.light_curve(nights(), shape(), (1, 4))
    assert len(found.light_curve.flux) == 2
    assert found.notes == ("spectrum 2 (night 2) has no data in energy_range",)


def test_a_fit_without_signal_still_gives_limits():
    spectra = [replace(night, n_on=[8, 9, 7]) for night in nights()]

    def fixed_index(energy, amplitude: Annotated[float, 0:]):
        return amplitude / energy**2

    fit = gl.fit(spectra[0].cost(fixed_index), {"amplitude": 1e-12})
    assert fit.values[0] == 0
    found = gl.light_curve(spectra, fit, (1, 8), rng=1).light_curve
    assumed = gl.light_curve(spectra, shape(), (1, 8), rng=1).light_curve
    assert found.is_limit.all()
    assert found.flux_limit == approx(assumed.flux_limit, rel=1e-3, abs=0)


def three_runs():
    response = gl.Response([1, 2, 4, 8, 16], exposure=1e13)
    counts = [210, 80, 27, 6], [200, 85, 30, 8], [220, 75, 24, 4]
    return [gl.Spectrum(n, response, n_off=[150, 60, 21, 9], alpha=0.2) for n in counts]


def with_halo(energy, amplitude, index):
    return PL(energy, amplitude, index) + 2e-11 * energy**-2.5


@pytest.mark.parametrize(
    ("whole", "part", "options"),
    [
        (PL, None, {"efficiency": 0.5}),
        (PL, None, {"efficiency": gl.Normal(0.5, 0.05)}),
        (PL, None, {"energy_scale": 1.15}),
        (PL, None, {"background_scale": 2}),
        (with_halo, PL, {}),
        (with_halo, PL, {"efficiency": 0.8, "energy_scale": 0.9, "background_scale": 1.5}),
    ],
)
def test_the_mean_flux_is_that_of_the_fit(whole, part, options):
    spectra = three_runs()
    fit = gl.fit(sum(spectrum.cost(whole, **options) for spectrum in spectra), START)
    flux = gl.integral_flux(fit, 1, 16, part).value
    # Time bins need not be the fit's runs.
    for bins in (spectra, [replace(spectrum, n_on=[210, 80, 27, 6.0001]) for spectrum in spectra]):
        assert gl.light_curve(bins, fit, (1, 16), model=part).flux == approx(flux, rel=5e-3, abs=0)


def test_a_component_has_the_errors_of_its_own_cost():
    spectra = three_runs()
    fit = gl.fit(sum(spectrum.cost(with_halo) for spectrum in spectra), START)
    curve = gl.light_curve(spectra, fit, (2, 4), model=PL).light_curve
    alone = gl.fit(spectra[1].cost(with_halo, (2, 4)), START, fixed={"index": fit.values["index"]})
    own = gl.integral_flux(alone, 2, 4, PL)
    found = curve.flux[1], curve.flux_errn[1], curve.flux_errp[1]
    assert found == approx((own.value, own.value - own.lower, own.upper - own.value), 5e-3, 0)


def test_each_spectrum_gets_the_factors_of_its_own_run():
    spectra = nights()
    efficiencies = np.array([0.5, 1, 2])
    costs = [s.cost(PL, efficiency=k) for s, k in zip(spectra, efficiencies, strict=True)]
    fit = gl.fit(sum(costs[::-1]), START, fixed={"index": 2})
    found = gl.light_curve(spectra, fit, (1, np.inf))
    assert found.light_curve.flux == approx(FLUXES / efficiencies, rel=1e-3, abs=0)
    with pytest.raises(ValueError, match=r"runs differ .* \(night 0\) has the data of none"):
        gl.light_curve([replace(s, n_on=s.n_on + 1) for s in spectra], fit, (1, 8))
    twice = gl.fit(sum(costs) + spectra[0].cost(PL), START)
    with pytest.raises(ValueError, match="has the data of several"):
        gl.light_curve(spectra, twice, (1, 8))


def test_a_hard_flare_over_a_soft_background_is_weighed_by_channel():
    edges = np.geomspace(0.1, 100, 13)
    response, background = gl.Response(edges, exposure=3e12), 3000 * (edges[:-1] / 0.1) ** -1.2
    means = (response.fold(PL, a, 1.5) + background for a in (2e-12, 2e-12, 1.4e-11, 2e-12))
    spectra = [gl.Spectrum(n, response, n_off=5 * background, alpha=0.2) for n in means]
    options = {"start": {"amplitude": 1e-11}, "fixed": {"index": 1.5}}
    constant = gl.fit(sum(spectrum.cost(PL) for spectrum in spectra), **options)
    alone = [gl.fit(spectrum.cost(PL), **options) for spectrum in spectra]
    found = gl.light_curve(spectra, constant, (0.1, 100), rng=1)
    assert found.ts == approx(constant.fval - sum(fit.fval for fit in alone), abs=0.01)
    expected = [gl.wilks(fit, {"amplitude": 0}).significance for fit in alone]
    assert found.light_curve.significance == approx(expected, abs=0.01)


def test_a_shared_background_error_is_in_each_bin_and_profiled_in_the_test():
    response, scale = gl.Response([1, 2, 4], exposure=1e13), gl.Normal(1, 0.05)
    backgrounds = np.outer([1, 3, 0.3], [4000, 1000])
    spectra = [gl.Spectrum(1.06 * b + 30, response, n_off=5 * b, alpha=0.2) for b in backgrounds]
    options = {"fixed": {"index": 2}, "limits": {"amplitude": (None, None)}, "signal": "amplitude"}
    costs = [spectrum.cost(PL, background_scale=scale) for spectrum in spectra]
    constant = gl.fit(sum(costs), START, **options)
    found = gl.light_curve(spectra, constant, (1, 4))
    alone = [gl.fit(cost, START, **options) for cost in costs]
    expected = [gl.wilks(fit, {"amplitude": 0}).significance for fit in alone]
    assert found.light_curve.significance == approx(expected, abs=0.01)
    limits = [0.75 * gl.upper_limit(fit, "amplitude").value for fit in alone]
    assert found.light_curve.flux_limit == approx(limits, rel=2e-3, abs=0)

    named = zip(spectra, "abc", strict=True)
    each = sum(s.cost(PL, background_scale=scale, name=[name, "index"]) for s, name in named)
    limits = dict.fromkeys("abc", (None, None))
    free = gl.fit(each, dict.fromkeys("abc", 1e-11), fixed={"index": 2}, limits=limits)
    assert found.ts == approx(constant.fval - free.fval, abs=0.01)


def test_an_uncertain_component_widens_each_bins_error():
    def both(energy, amplitude, halo):
        return PL(energy, amplitude, 2) + halo * energy**-2.7

    def source(energy, amplitude):
        return PL(energy, amplitude, 2)

    spectra = three_runs()
    fit = gl.fit(sum(s.cost(both) for s in spectra), {"amplitude": 1e-11, "halo": 1e-11})
    errors = gl.light_curve(spectra, fit, (1, 16), model=source).light_curve.flux_errp
    named = zip(spectra, "abc", strict=True)
    each = sum(s.cost(both, name=[name, "halo"]) for s, name in named)
    joint = gl.fit(each, dict.fromkeys([*"abc", "halo"], 1e-11))
    assert errors == approx(joint.errors["a", "b", "c"] * 15 / 16, rel=0.05, abs=0)


@pytest.mark.parametrize("quiet", [0, 1e-11])
def test_a_steady_component_takes_up_no_flare(quiet):
    def both(energy, amplitude, index, halo):
        return PL(energy, amplitude, index) + halo * 1e-12 * energy**-2.8

    edges = np.geomspace(0.2, 20, 17)
    amplitudes = np.array([quiet, quiet, 1e-10, quiet])
    spectra = []
    for amplitude, threshold in zip(amplitudes, [0.2, 0.2, 1, 0.2], strict=True):
        response = gl.Response(edges, 3e13 * np.clip((edges[:-1] / threshold) ** 3, 0, 1))
        n_on = response.fold(both, amplitude, 2, 20) + 20
        spectra.append(gl.Spectrum(n_on, response, n_off=np.full(16, 100), alpha=0.2))
    efficiency = gl.Normal(1, 0.01)
    fit = gl.fit(sum(s.cost(both, efficiency=efficiency) for s in spectra), START, halo=20)
    assert fit.values["halo"] < 18
    curve = gl.light_curve(spectra, fit, (0.2, 20), model=PL).light_curve
    assert curve.flux == approx(amplitudes * (1 / 0.2 - 1 / 20), abs=1e-13)


@pytest.mark.parametrize(("keyword", "tolerance"), [("efficiency", 1e-3), ("energy_scale", 0.05)])
def test_the_nuisance_of_a_season_absorbs_no_change(keyword, tolerance):
    n_on = np.array([1400, 1400, 1700, 1700])
    spectra, _ = one_channel_runs(n_on, keyword, gl.Normal)
    seasons = [gl.Normal(1, 0.03, name=name) for name in ("first", "second")]
    costs = [s.cost(falling, **{keyword: seasons[k // 2]}) for k, s in enumerate(spectra)]
    fit = gl.fit(sum(costs), flux=1e-10)
    found = gl.light_curve(spectra, fit, (1, 2))
    assert found.light_curve.flux == approx((n_on - 400) / 1e13, rel=1e-6, abs=0)
    assert found.ts == approx(fit.fval, rel=tolerance)  # free fluxes fit exactly


def test_nuisances_of_crossed_groups_are_refused():
    spectra, _ = one_channel_runs([1400] * 4, "efficiency", gl.Normal)
    scales = [gl.Normal(1, 0.03, name=name) for name in ("first", "second")]
    costs = [
        s.cost(falling, efficiency=gl.Normal(1, 0.1, name=f"k{k}"), energy_scale=scales[k // 2])
        for k, s in enumerate(spectra)
    ]
    with pytest.raises(ValueError, match="different groups"):
        gl.light_curve(spectra, gl.fit(sum(costs), flux=1e-10), (1, 2))


def test_a_spectrum_behind_absorption():
    def absorbed(energy, amplitude, index):
        return PL(energy, amplitude, index) * np.exp(-energy / 5)

    spectra = [
        replace(s, n_on=s.response.fold(absorbed, a, 2) + 10)
        for s, a in zip(nights(), FLUXES, strict=True)
    ]
    fit = gl.fit(spectra[0].cost(absorbed), START)
    found = gl.light_curve(spectra, fit, (1, np.inf), model=PL)
    assert found.light_curve.flux == approx(FLUXES, rel=2e-3, abs=0)
    with pytest.raises(ValueError, match="no amplitude among the fit's parameters"):
        gl.light_curve(spectra, fit, (1, 8), model=lambda energy, index: energy**-index)


def test_spectra_may_differ_in_their_kind_of_background():
    kinds = None, {"background": 10}, {"background": 10, "background_error": 2}
    spectra = [nights(kind)[k] for k, kind in enumerate(kinds)]
    mixed = gl.light_curve(spectra, shape(), (1, np.inf), rng=1).light_curve
    for k, kind in enumerate(kinds):
        alone = gl.light_curve(nights(kind), shape(), (1, np.inf), rng=1).light_curve
        assert mixed.flux_errp[k] == approx(alone.flux_errp[k], rel=0.01, abs=0)


@pytest.mark.parametrize("estimate", [-0.1, 0, 0.01])
def test_a_gaussian_background_may_be_as_good_as_none(estimate):
    spectra = nights({"background": estimate, "background_error": 0.5})
    fit = gl.fit(spectra[0].cost(PL), START, fixed={"index": 2})
    curve = gl.light_curve(spectra, fit, (4, 8), rng=1).light_curve
    cost = spectra[2].cost(lambda e, flux: 8 * flux / e**2, (4, 8))
    ends = gl.interval(gl.fit(cost, {"flux": 1e-12}), "flux")
    found = curve.flux[2], curve.flux_errn[2], curve.flux_errp[2]
    assert found == approx((ends.best, ends.best - ends.lower, ends.upper - ends.best), 0.02, 0)


def falling(energy, flux):
    """A spectrum whose parameter is its integral from 1 to 2."""
    return flux * 8 / 3 * energy**-3


def one_channel_runs(n_on, keyword, kind):
    response = gl.Response([1, 2], exposure=1e13)
    spectra = [gl.Spectrum([n], response, n_off=[2000], alpha=0.2) for n in n_on]
    costs = [
        spectrum.cost(falling, **{keyword: kind(1, 0.05, name=f"k{i}")})
        for i, spectrum in enumerate(spectra)
    ]
    return spectra, costs


@pytest.mark.parametrize(
    ("keyword", "kind", "tolerance"),
    [
        ("efficiency", gl.Normal, 2e-3),
        ("efficiency", gl.LogNormal, 2e-3),
        ("background_scale", gl.Normal, 2e-3),
        ("energy_scale", gl.Normal, 0.04),  # to first order
    ],
)
def test_a_bins_own_nuisance_absorbs_no_flare_and_adds_its_error(keyword, kind, tolerance):
    n_on = np.array([1400, 1380, 1650, 1400])
    spectra, costs = one_channel_runs(n_on, keyword, kind)
    fit = gl.fit(sum(costs), {"flux": 1e-10})
    found = gl.light_curve(spectra, fit, (1, 2))
    curve = found.light_curve
    assert curve.flux == approx((n_on - 400) / 1e13, rel=1e-6, abs=0)
    alone = gl.fit(costs[2], {"flux": 1e-10})
    ends = gl.interval(alone, "flux")
    expected = ends.best - ends.lower, ends.upper - ends.best, gl.upper_limit(alone, "flux").value
    errors = curve.flux_errn[2], curve.flux_errp[2], curve.flux_limit[2]
    assert errors == approx(expected, rel=tolerance, abs=0)
    # Free fluxes fit exactly, so the cost is the likelihood ratio.
    assert np.sqrt(found.ts) == approx(np.sqrt(fit.fval), rel=tolerance)
    assert "own nuisances" in found.notes[0]


@pytest.mark.slow
def test_own_efficiencies_leave_the_test_calibrated():
    rng = np.random.default_rng(1)
    size = 40
    ts = []
    for _ in range(5):
        n_on = rng.poisson(400 + 3000 * rng.normal(1, 0.05, size))
        spectra, costs = one_channel_runs(n_on, "efficiency", gl.Normal)
        ts.append(gl.light_curve(spectra, gl.fit(sum(costs), {"flux": 3e-10}), (1, 2)).ts)
    dof = 5 * (size - 1)
    assert sum(ts) == approx(dof, abs=3 * np.sqrt(2 * dof))


def test_a_model_that_is_no_component_gives_only_the_shape():
    spectra = nights()
    costs = [s.cost(PL, name=[f"a{i}", "index"]) for i, s in enumerate(spectra)]
    fit = gl.fit(sum(costs), {"a0": 1e-11, "a1": 1e-11, "a2": 1e-11, "index": 2})
    for model in (lambda e, a0, index: PL(e, a0, index), lambda e, index: e**-index):
        found = gl.light_curve(spectra, fit, (1, np.inf), model=model)
        assert found.light_curve.flux == approx(FLUXES, rel=5e-3, abs=0)


def test_the_factors_of_event_lists_apply():
    response = gl.Response([1, 8], exposure=1e13)
    empty = gl.UnbinnedOnOff([], [], 0.2, response, PL, lambda e, b: b / e**2, efficiency=0.5)
    truth = START | {"b": 100}
    found = gl.light_curve(nights(), gl.fit(gl.toys.asimov(empty, truth), truth), (1, np.inf))
    assert found.light_curve.flux == approx(2 * FLUXES, rel=5e-3, abs=0)


def test_a_background_that_only_the_fit_has_is_refused():
    spectra = nights({"background": 10})

    with pytest.raises(ValueError, match="another background"):
        gl.light_curve(spectra, gl.fit(spectra[0].cost(PL, background=5), START), (1, 8))


def test_times():
    spectra = nights()
    spectra[0] = replace(spectra[0], start=Time(59000, format="mjd"), stop=59001)
    assert gl.light_curve(spectra, shape(), (1, 8)).light_curve.time[0] == 59000.5
    assert gl.light_curve(spectra, shape(), (1, 8), time=[5, 6, 9]).light_curve.time[2] == 9
    spectra[1] = replace(spectra[1], start=None)
    assert "time is the index" in gl.light_curve(spectra, shape(), (1, 8)).notes[0]


def test_astropy_times_keep_their_scale():
    start = Time(59000, format="mjd", scale="tt")
    spectrum = gl.Spectrum([1], gl.Response([1, 2]), start=start, stop=(start + 60 * u.s).tai)
    assert (spectrum.start, spectrum.time_scale) == (59000, "TT")
    assert (spectrum.stop - spectrum.start) * 86400 == approx(60, abs=1e-3)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="not OnOff"):
        gl.light_curve([night.cost(PL) for night in nights()], shape(), (1, 8))
    with pytest.raises(ValueError, match="at least 2 time bins"):
        gl.light_curve(nights()[0], shape(), (1, 8))
    with pytest.raises(ValueError, match="fewer than 2 spectra"):
        gl.light_curve(nights(), shape(), (1, 2))
    with pytest.raises(ValueError, match="the fit is in TeV, but a spectrum is in keV"):
        gl.light_curve([replace(night, energy_unit="keV") for night in nights()], shape(), (1, 8))
    with pytest.raises(ValueError, match="integral over energy_range is inf"):
        gl.light_curve(nights(), shape(), (0, 8))


@pytest.mark.filterwarnings("ignore")
def test_crab_runs_match_gammapy():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        datasets = pytest.importorskip("gammapy.datasets", reason="needs Gammapy")
    from gammapy.data import GTI
    from gammapy.estimators import LightCurveEstimator
    from gammapy.maps import MapAxis
    from gammapy.modeling.models import PowerLawSpectralModel, SkyModel

    files = case("crab_hess")["settings"]["files"]["hess"]
    runs = [datasets.SpectrumDatasetOnOff.read(real(path)) for path in files]
    for day, run in enumerate(runs):
        run.gti = GTI.create(day * u.d, (day + 0.02) * u.d, Time(53343, format="mjd", scale="tt"))
    spectra = [gl.from_gammapy(run) for run in runs]
    fit = gl.fit(sum(spectrum.cost(PL, (1, 10)) for spectrum in spectra), START)
    ours = gl.light_curve(spectra, fit, (1, 10), cl=0.97725).light_curve

    band = MapAxis.from_energy_edges([1, 10] * u.TeV)
    by_channel = datasets.Datasets(runs)
    spectral = PowerLawSpectralModel(index=fit.values["index"], amplitude="4e-11 cm-2 s-1 TeV-1")
    by_channel.models = SkyModel(spectral, name="crab")
    estimator = LightCurveEstimator(
        energy_edges=band.edges, source="crab", selection_optional=["errn-errp", "ul"]
    )
    theirs = estimator.run(by_channel)
    assert ours.time == approx(theirs.geom.axes["time"].time_mid.mjd, abs=1e-6)
    assert ours.significance == approx(theirs.sqrt_ts.data.ravel(), rel=1e-3)
    for name in ("flux", "flux_errn", "flux_errp"):
        expected = getattr(theirs, name).quantity.to_value("cm-2 s-1").ravel()
        assert getattr(ours, name) == approx(expected, rel=5e-3, abs=0)
    # The limits' methods may differ by a fraction of a count in a hundred.
    limits = theirs.flux_ul.quantity.to_value("cm-2 s-1").ravel()
    assert ours.flux_limit == approx(limits, rel=0.015, abs=0)


def test_a_steady_deficit_is_no_variation():
    response = gl.Response([1, 2, 4], exposure=1e13)
    spectra = 8 * [gl.Spectrum([170, 85], response, n_off=[1000, 500], alpha=0.2)]
    fit = gl.fit(sum(s.cost(PL) for s in spectra), {"amplitude": 1e-11}, fixed={"index": 2})
    assert gl.light_curve(spectra, fit, (1, 4)).ts == approx(0, abs=1e-3)


def test_a_channel_that_the_fit_leaves_out_of_one_run_stays_out():
    spectra = [replace(spectrum, good=np.ones(3, bool)) for spectrum in nights()]
    spectra[0] = replace(spectra[0], n_on=spectra[0].n_on + np.array([500, 0, 0]))
    cost = spectra[0].cost(PL, (2, 8), name=["a0", "index"])
    cost += sum(spectra[k].cost(PL, name=[f"a{k}", "index"]) for k in (1, 2))
    fit = gl.fit(cost, {"index": 2} | {f"a{k}": 1e-11 for k in range(3)})
    found = gl.light_curve(spectra, fit, (1, np.inf))
    assert found.light_curve.flux == approx(FLUXES, rel=1e-3, abs=0)


def test_an_undetected_source_has_the_limits_of_index_2():
    response = gl.Response(EDGES, exposure=1e13)
    spectra = [gl.Spectrum([n, 9, 8], response, n_off=[50] * 3, alpha=0.2) for n in (12, 11)]
    cost = sum(spectrum.cost(PL) for spectrum in spectra)
    fits = gl.fit(cost, START), gl.fit(cost, START, fixed={"index": 2})
    free, fixed = (gl.light_curve(spectra, fit, (1, 8), rng=1).light_curve for fit in fits)
    assert free.flux_limit == approx(fixed.flux_limit, rel=1e-2, abs=0)
    assert "index 2 is assumed" in str(free)


def test_a_strong_flare_with_an_uncertain_background():
    response = gl.Response(EDGES, exposure=3e13)
    fluxes = np.array([2, 2, 2, 2, 2, 20]) * 1e-11
    counts = [response.fold(PL, flux, 2) + 100 for flux in fluxes]
    spectra = [gl.Spectrum(n, response, n_off=[500] * 3, alpha=0.2) for n in counts]
    cost = sum(
        s.cost(PL, name=[f"a{k}", "index"], background_scale=gl.Normal(1, 0.15, name="k"))
        for k, s in enumerate(spectra)
    )
    fit = gl.fit(cost, {"index": 2} | {f"a{k}": 1e-11 for k in range(6)})
    found = gl.light_curve(spectra, fit, (1, np.inf))
    assert found.light_curve.flux == approx(fluxes, rel=2e-3, abs=0)
    assert not any("own nuisances" in note for note in found.notes)  # as the name is shared
