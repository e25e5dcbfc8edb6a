"""Flux-point tables in every form of the standard, against spectra that are known."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.integrate
from astropy import units as u
from astropy.io import fits
from astropy.table import QTable, Table
from iminuit import Minuit
from pytest import approx
from scipy.special import xlogy

import gammalike as gl
from tests.support import case, real

PL = gl.spectra.power_law
START = {"amplitude": 1e-12, "index": 2}
TRUTH = 3e-11, 2.7
LOW, HIGH = np.array([0.3, 1, 4, 10]), np.array([1, 4, 10, 100])
ENERGY = np.array([0.5, 2, 6, 20])
FLUXES = {
    "dnde": PL(ENERGY, *TRUTH) * u.Unit("cm-2 s-1 TeV-1"),
    "e2dnde": ENERGY**2 * PL(ENERGY, *TRUTH) * u.Unit("TeV cm-2 s-1"),
    "flux": 3e-11 * (LOW**-1.7 - HIGH**-1.7) / 1.7 * u.Unit("cm-2 s-1"),
    "eflux": 3e-11 * (LOW**-0.7 - HIGH**-0.7) / 0.7 * u.Unit("TeV cm-2 s-1"),
}
OTHER_UNITS = {
    "dnde": "m-2 s-1 GeV-1",
    "e2dnde": "erg cm-2 s-1",
    "flux": "m-2 h-1",
    "eflux": "W m-2",
}
COUNTS = np.array([4000, 300, 12, 0])


def energies():
    return Table({"e_min": LOW * u.TeV, "e_max": HIGH * 1e3 * u.GeV, "e_ref": ENERGY * u.TeV})


def table(sed_type="dnde", **more):
    """Points on the true spectrum with errors of 10 %, and more columns in units of the flux."""
    found = energies()
    flux = FLUXES[sed_type].to(OTHER_UNITS[sed_type])
    for suffix, factor in ({"err": 0.1} | more).items():
        found[f"{sed_type}_{suffix}"] = flux * factor
    found[sed_type] = flux
    found.meta["SED_TYPE"] = sed_type
    return found


def normalised(*references):
    found = energies()
    found["norm"] = 0.5
    found["norm_err"] = 0.05
    for name in references:
        found[f"ref_{name}"] = 2 * FLUXES[name]
    found.meta["SED_TYPE"] = "likelihood"
    return found


def assert_true_spectrum(source):
    cost = gl.read_flux_points(source).cost(PL)
    assert cost(*TRUTH) == approx(0, abs=1e-9)
    assert cost(1.1 * TRUTH[0], TRUTH[1]) == approx(4)


@pytest.mark.parametrize("sed_type", FLUXES)
@pytest.mark.parametrize("suffix", [".fits", ".fits.gz", ".ecsv"])
def test_every_type_in_every_file(sed_type, suffix, tmp_path):
    table(sed_type).write(tmp_path / f"points{suffix}")
    assert_true_spectrum(tmp_path / f"points{suffix}")


def in_capitals():
    found = table()
    found.rename_columns(found.colnames, [name.upper() for name in found.colnames])
    found.meta = {"sed_type": "DNDE"}
    return found


def with_unit(name, unit):
    found = table()
    found[name].unit = unit
    return found


FORMS = {
    "no type": lambda: Table(table("eflux"), meta={"SED_TYPE": ""}),
    "quantities": lambda: QTable(table("flux")),
    "capitals": in_capitals,
    "reversed": lambda: table("flux")[::-1],
    "photons": lambda: with_unit("dnde", "ph m-2 s-1 GeV-1"),
    "unit in capitals": lambda: with_unit("e_ref", u.Unit("TEV", parse_strict="silent")),
    "error without unit": lambda: with_unit("dnde_err", None),
    "norm of dnde": lambda: normalised("dnde"),
    "norm of eflux": lambda: normalised("eflux"),
    "norm of all": lambda: normalised("dnde", "flux", "eflux"),
    "limits beside": lambda: table(ul=1.2),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form(form):
    assert_true_spectrum(FORMS[form]())


def test_text_from_windows(tmp_path):
    path = tmp_path / "points.ecsv"
    table().write(path)
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert_true_spectrum(path)


def test_another_energy_unit():
    cost = gl.read_flux_points(table("eflux"), "GeV").cost(PL)
    assert cost(TRUTH[0] / 1e3 * 1e3**2.7, 2.7) == approx(0, abs=1e-9)
    assert cost.energy_unit == "GeV"


@pytest.mark.parametrize("sed_type", FLUXES)
def test_fluxes_are_held_as_differential_ones(sed_type):
    found = table(sed_type)
    found["e_ref"] = np.sqrt(LOW * HIGH) * u.TeV
    of_inverse_square = {
        "dnde": 1 / (LOW * HIGH),
        "e2dnde": 1.0,
        "flux": 1 / LOW - 1 / HIGH,
        "eflux": np.log(HIGH / LOW),
    }
    found[sed_type] = np.broadcast_to(of_inverse_square[sed_type], 4) * FLUXES[sed_type].unit
    points = gl.read_flux_points(found)
    assert points.flux == approx(points.energy**-2)
    gl.plot.spectrum(points=points)


def test_bands_may_overlap_and_hold_a_line():
    def line(energy, flux, position):
        return flux * np.exp(-0.5 * ((energy - position) / 0.002) ** 2) + 1e-12 / energy**2

    found = table("flux")
    found["e_min"], found["e_max"] = [3, 1, 2, 9] * u.TeV, [8, 5, 2.5, 10] * u.TeV
    cost = gl.read_flux_points(found).cost(line)
    for row, mean in zip(found, cost.prediction([1e-9, 4.3]), strict=True):
        ends = row["e_min"], row["e_max"]
        exact = scipy.integrate.quad(line, *ends, (1e-9, 4.3), points=[4.29, 4.31], epsabs=0)[0]
        assert mean * np.ptp(ends) == approx(exact, rel=1e-4, abs=0)


@pytest.mark.parametrize("sed_type", ["flux", "eflux"])
def test_integral_points_work_in_every_helper(sed_type):
    points = gl.read_flux_points(table(sed_type))
    cost = pickle.loads(pickle.dumps(points.cost(PL, energy_scale=gl.Normal(1, 0.05))))
    assert cost(TRUTH[0] / 1.1**1.7, 2.7, 1.1) == approx(4)  # the constraint alone
    cost.mask = np.array([True, True, True, False])
    fit = gl.fit(cost, START)
    assert fit.values["index"] == approx(2.7, abs=1e-3)
    assert gl.flux_band(fit, [1.0]).flux == approx(TRUTH[0], rel=1e-3, abs=0)
    assert gl.toys.estimates(fit, n=500, rng=1).pull_width["index"] == approx(1, abs=0.12)
    assert Minuit(cost, *fit.values).migrad().valid
    gl.plot.spectrum(fit)


def test_asymmetric_errors_count_on_their_side():
    points = gl.read_flux_points(table(err=np.nan, errn=[0.1, 0.1, -1, 0.1], errp=0.2))
    cost = points.cost(PL)
    assert cost(1.2 * TRUTH[0], 2.7) == approx(4)
    assert cost(0.8 * TRUTH[0], 2.7) == approx(4 + 4 + 1 + 4)
    assert points.notes == ("row 2: has one error, which serves for both sides",)


def with_limit(flags=None, **meta):
    found = table(ul=[np.nan, np.nan, np.nan, 2])
    if flags is None:
        found["dnde"][3] = np.nan
    else:
        found["is_ul"] = flags
    found.meta.update(meta)
    return found


@pytest.mark.parametrize(
    "flags", [None, ENERGY > 10, [0, 0, 0, 1], ["F", "False", "false", "True"], [b"F"] * 3 + [b"T"]]
)
def test_a_limit_is_used_at_its_level(flags):
    cost = gl.read_flux_points(with_limit(flags, UL_CONF=0.95)).cost(PL)
    assert cost(*TRUTH) == approx((1.644854 / 2) ** 2)


@pytest.mark.parametrize("meta", [{}, {"UL_CONF": ""}, {"UL_CONF": np.nan}])
def test_a_limit_without_a_level_asks_for_one(meta):
    points = gl.read_flux_points(with_limit(**meta))
    with pytest.raises(ValueError, match=r"UL_CONF.*row 3.*limit_cl=0\.95"):
        points.cost(PL)
    assert points.cost(PL, mask=~points.is_limit).ndata == 3
    given = gl.read_flux_points(with_limit(UL_CONF=0.9), limit_cl=0.97725).cost(PL)
    assert given(*TRUTH) == points.cost(PL, limit_cl=0.97725)(*TRUTH) == approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("stated", "cl"), [(0.9544997, 0.97725), (0.9973002, 0.99865), (0.97725, 0.97725), (0.9, 0.9)]
)
def test_gammapys_level_is_two_sided(stated, cl):
    points = gl.read_flux_points(with_limit(UL_CONF=stated))
    assert points.cl == approx(cl)
    assert bool(points.notes) == (stated != cl)


def test_every_odd_row_is_named():
    found = table(err=[0.1, 0, np.nan, 0.1], ul=[np.nan, np.nan, np.nan, -1])
    found["is_ul"] = [False, False, True, True]
    points = gl.read_flux_points(found, limit_cl=0.95)
    assert [note.split(":")[0] for note in points.notes] == ["row 2", "row 3", "row 1"]
    assert points.is_limit.tolist() == [False, False, True, False]
    assert points.cost(PL).ndata == 3


def poisson(norm):
    """-2 ln L of the counts, where a norm of 1 gives the first three exactly."""
    mean = norm * np.array([3995, 295, 7, 0.7])[:, None] + 5
    return 2 * (mean - xlogy(COUNTS[:, None], mean))


def exact(amplitude, index):
    flux = amplitude * (LOW ** (1 - index) - HIGH ** (1 - index)) / (index - 1)
    return poisson(flux[:, None] / FLUXES["flux"].value[:, None] / 1.1).sum()


def scanned(style):
    found = energies()
    best = np.array([1.0, 1, 1, 0])
    found["ref_flux"], found["norm"], found["norm_err"] = FLUXES["flux"], 1.1 * best, 1.0
    lowest = poisson(best[:, None])
    if style == "standard":
        grid = np.linspace(0, 4, 60)
        found["dloglike_scan"] = (poisson(0) - poisson(grid / 1.1)) / 2
    else:
        grid = np.geomspace(0.2, 5, 11)
        found["stat_scan"] = poisson(grid / 1.1) - (lowest if style == "relative" else 0)
        found["stat"], found["stat_null"] = lowest.ravel(), poisson(0).ravel()
    found["norm_scan"] = [grid] * 4
    found["ts"] = (poisson(0) - lowest).ravel()
    return found


@pytest.mark.parametrize("style", ["standard", "gammapy", "relative"])
def test_scans_give_the_likelihood_that_they_came_from(style):
    fit = gl.fit(gl.read_flux_points(scanned(style)).cost(PL), START)
    direct = gl.fit(exact, fit.values.to_dict())
    assert np.all(np.abs(fit.values - direct.values) < 0.15 * direct.errors)
    assert list(fit.errors) == approx(list(direct.errors), rel=0.04, abs=0)


def test_gammapys_scans_reach_down_to_zero():
    found = scanned("gammapy")
    fit = gl.fit(
        gl.read_flux_points(found[2:]).cost(PL), {"amplitude": 1e-11}, fixed={"index": 2.7}
    )
    zero, best = (poisson(a / 1.1 / TRUTH[0])[2:].sum() for a in (0, fit.values[0]))
    assert gl.wilks(fit, {"amplitude": 0}).ts == approx(zero - best, rel=0.01)


def test_rows_without_a_good_scan_use_their_errors():
    found = scanned("gammapy")
    found["stat_scan"][0] = np.nan
    found["norm"][1] = 7
    found["stat_scan"][2, 3] = np.inf
    points = gl.read_flux_points(found)
    assert points.has_scan.tolist() == [False, False, True, True]
    assert points.notes == ("row 1: the scan is too short or misses the best flux",)
    cost = points.cost(PL, efficiency=gl.Normal(1, 0.1))
    assert [isinstance(term, gl.Chi2) for term in cost] == [False, True]
    assert cost.parameters == ("amplitude", "index", "efficiency")
    assert isinstance(points.cost(PL, scans=False), gl.Chi2)


def without(name, sed_type="dnde"):
    found = table(sed_type)
    del found[name]
    return found


def changed(name, values, sed_type="dnde"):
    found = table(sed_type)
    found[name] = values
    return found


BAD = {
    "e_ref has no unit": lambda: with_unit("e_ref", None),
    "dnde is in .*does not convert": lambda: with_unit("dnde", "cm-2 s-1"),
    "not a known unit": lambda: with_unit("dnde", u.Unit("Crab", parse_strict="silent")),
    "SED_TYPE is dnde, but": lambda: without("dnde"),
    "no column e_max": lambda: without("e_max", "flux"),
    "none of the columns": energies,
    "no rows": lambda: table()[:0],
    r"e_ref\[1\] is -2": lambda: changed("e_ref", [1, -2, 3, 4] * u.TeV),
    "e_max must be above e_min": lambda: changed("e_max", LOW * u.TeV, "flux"),
    "one number in each row": lambda: changed("dnde", np.ones((4, 2))),
    "is_ul must be true or false": lambda: changed("is_ul", [0, 2, 0, 0]),
    "UL_CONF must be between": lambda: with_limit(UL_CONF=95),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_tables_are_named(message):
    with pytest.raises(ValueError, match=message):
        gl.read_flux_points(BAD[message]())


def test_bad_files_are_named(tmp_path):
    (tmp_path / "points.csv").write_text("e_ref,dnde\n1,2\n")
    with pytest.raises(ValueError, match=r"points\.csv: dnde has no unit"):
        gl.read_flux_points(tmp_path / "points.csv")
    (tmp_path / "empty.ecsv").touch()
    with pytest.raises(ValueError, match=r"empty\.ecsv: it is empty"):
        gl.read_flux_points(tmp_path / "empty.ecsv")
    twice = [fits.table_to_hdu(table()) for _ in range(2)]
    fits.HDUList([fits.PrimaryHDU(), *twice]).writeto(tmp_path / "two.fits")
    with pytest.raises(ValueError, match=r"two\.fits: it has 2 tables"):
        gl.read_flux_points(tmp_path / "two.fits")


@pytest.mark.parametrize("name", ["binlike.ecsv", "diff_flux_points.fits", "flux_points.ecsv"])
def test_the_examples_of_the_standard(name):
    cost = gl.read_flux_points(real(f"sed/{name}")).cost(PL)
    assert cost.ndata == 24
    assert gl.fit(cost, START).values["index"] == approx(2.2, abs=0.03)


@pytest.mark.filterwarnings("ignore")
def test_points_from_gammapy_give_the_fit_of_the_counts(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        datasets = pytest.importorskip("gammapy.datasets", reason="needs Gammapy")
    from gammapy.estimators import FluxPointsEstimator
    from gammapy.modeling.models import PowerLawSpectralModel, SkyModel

    path = real(case("crab_hess")["settings"]["files"]["hess"][0])
    run = datasets.SpectrumDatasetOnOff.read(path)
    spectral = PowerLawSpectralModel(index=2.6, amplitude="4e-11 cm-2 s-1 TeV-1")
    run.models = SkyModel(spectral, name="crab")
    edges = np.geomspace(1, 100, 6) * u.TeV
    estimator = FluxPointsEstimator(
        energy_edges=edges, source="crab", selection_optional=["errn-errp", "ul", "scan"]
    )
    theirs = estimator.run([run])
    for sed_type in ("likelihood", "e2dnde"):
        theirs.write(tmp_path / f"{sed_type}.fits", sed_type=sed_type)

    points = gl.read_flux_points(tmp_path / "likelihood.fits")
    assert points.has_scan.all()
    assert points.cl == approx(0.97725)
    fit = gl.fit(points.cost(PL), START)
    direct = gl.fit(gl.from_gammapy(run).cost(PL, (1, 100), min_off=0), START)
    assert np.all(np.abs(fit.values - direct.values) < direct.errors)

    plain = gl.read_flux_points(tmp_path / "e2dnde.fits")
    assert plain.flux == approx(
        theirs.dnde.quantity.to_value("cm-2 s-1 TeV-1").ravel(), rel=1e-9, abs=0
    )
    assert any("scans are not used" in note for note in plain.notes)


def test_lower_errors_that_are_all_signed():
    points = gl.read_flux_points(table(err=np.nan, errn=-0.1, errp=0.2))
    assert points.cost(PL)(0.8 * TRUTH[0], 2.7) == approx(16)


def test_a_flux_per_hertz():
    columns = {"e_ref": [2.418e26], "dnde": [1e-38], "dnde_err": [1e-39]}
    points = gl.read_flux_points(Table(columns, units=["Hz", *["1 / (cm2 s Hz)"] * 2]))
    assert [*points.energy, *points.flux] == approx([1, 2.418e-12], rel=1e-3, abs=0)


def test_a_level_in_sigma_is_one_sided_whoever_wrote_the_table():
    found = with_limit([False, False, False, True], UL_CONF="2 sigma")
    found["stat"], found["success"] = 0.0, True
    assert gl.read_flux_points(found).cl == approx(0.97725, abs=1e-5)


def test_written_points_say_that_they_share_a_background(tmp_path):
    response, scale = gl.Response([1, 2, 4], 1e13), gl.Normal(1, 0.1)
    cost = gl.OnOff([500, 250], [2000, 1000], 0.2, response, PL, background_scale=scale)
    gl.flux_points(gl.fit(cost, amplitude=1e-11, index=2), [1, 2, 4]).write(tmp_path / "a.fits")
    assert "share an uncertain background" in gl.read_flux_points(tmp_path / "a.fits").notes[0]
