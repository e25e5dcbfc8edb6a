"""Tables and spectra as other programs lay them out."""

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.modeling import fix_inputs, models
from astropy.table import Table
from pytest import approx
from scipy.stats import norm

import gammalike as gl

PL = gl.spectra.power_law
DNDE = u.Unit("cm-2 s-1 TeV-1")
EDGES = np.arange(1.0, 10)
ENERGY = np.array([1.0, 2, 4])


def fitted(cost, amplitude=1e-12):
    return list(gl.fit(cost, {"amplitude": amplitude, "index": 2.5}).values)


def test_each_row_is_read_from_the_columns_that_it_has():
    def only(row, values):
        return np.where(np.arange(3) == row, values, np.nan)

    dnde, flux = 1e-12 * ENERGY**-2, 1e-12 * (1 / ENERGY - 1 / (3 * ENERGY))
    columns = {
        "e_ref": (ENERGY * u.TeV).to("Hz", u.spectral()),
        "e_min": ENERGY * u.TeV,
        "e_max": 3 * ENERGY * u.TeV,
        "dnde_ul": only(2, 1e-10) * DNDE,
        "e2dnde": only(0, dnde) * DNDE * u.TeV**2,
        "e2dnde_min": only(0, 0.9 * dnde) * DNDE * u.TeV**2,
        "e2dnde_max": only(0, 1.2 * dnde) * DNDE * u.TeV**2,
        "flux": only(1, flux) * DNDE * u.TeV,
        "flux_err": only(1, 0.1 * flux) * DNDE * u.TeV,
    }
    table = gl.read_flux_points(Table(columns, meta={"UL_CONF": "2 sigma"}))
    assert list(table.row_types) == ["dnde", "flux", "dnde"] and table.is_usable.all()
    assert [table.flux_errn[0], table.flux_errp[0]] == approx([1e-13, 2e-13], rel=1e-9, abs=0)
    assert table.cl == approx(norm.cdf(2))
    assert fitted(table.cost(PL)) == approx([1e-12, 2], rel=1e-3, abs=0)


def test_a_table_with_a_reference_spectrum_gives_its_own_flux():
    reference = 1e-12 * (ENERGY**-2.5 - (3 * ENERGY) ** -2.5) / 2.5
    columns = {
        "e_ref": 1.5 * ENERGY * u.TeV,
        "e_min": ENERGY * u.TeV,
        "e_max": 3 * ENERGY * u.TeV,
        "ref_dnde": 1e-12 * (1.5 * ENERGY) ** -3.5 * DNDE,
        "ref_flux": reference * DNDE * u.TeV,
        "norm": [2.0] * 3,
        "norm_err": [0.1, 0.1, np.nan],
    }
    table = gl.read_flux_points(Table(columns, meta={"SED_TYPE": "likelihood"}))
    assert (
        table.flux == approx(PL(table.energy, 2e-12, 3.5), rel=1e-9, abs=0)
        and table.energy[0] == 1.5
    )
    fit = gl.fit(table.cost(PL), {"amplitude": 1e-12, "index": 2})
    assert list(fit.values) == approx([2e-12, 3.5], rel=1e-3, abs=0) and "left out" in fit.notes[0]


def test_a_csv_file_with_units_in_its_header(tmp_path):
    path = tmp_path / "points.csv"
    text = "E_ref [GeV], dnde (cm-2 s-1 TeV-1), dnde_err\n1000, 4e-12, 1e-13\n2000, 1e-12, 1e-13\n"
    path.write_text(text)
    assert fitted(gl.read_flux_points(path).cost(PL)) == approx([4e-12, 2], rel=1e-3, abs=0)
    path.write_text(text.replace(",", ";"))
    with pytest.raises(ValueError, match="needs commas"):
        gl.read_flux_points(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sigma", [1.645, 4])
def test_the_level_survives_the_way_to_gammapy_and_back(tmp_path, sigma):
    cost = gl.CStat([30, 10], gl.Response([1, 3, 10], exposure=1e12), PL)
    points = gl.flux_points(gl.fit(cost, {"amplitude": 4e-11, "index": 2}), [1, 3, 10], sigma=sigma)
    points.write(tmp_path / "points.fits")
    assert norm.ppf(gl.read_flux_points(tmp_path / "points.fits").cl) == approx(sigma)
    estimators = pytest.importorskip("gammapy.estimators", reason="needs Gammapy")
    copy = estimators.FluxPoints.read(tmp_path / "points.fits").to_table(sed_type="dnde")
    assert norm.ppf(gl.read_flux_points(copy).cl) == approx(sigma, abs=0.05)  # as Gammapy rounds it


def test_scans_that_are_upside_down():
    scan = np.tile(np.linspace(0, 5, 21), (3, 1))
    columns = {"e_ref": ENERGY * u.TeV, "ref_dnde": 1e-12 * ENERGY**-2 * DNDE, "norm": [1.0] * 3}
    table = gl.read_flux_points(
        Table(columns | {"norm_scan": scan, "stat_scan": 1 - (scan - 1) ** 2})
    )
    assert table.cost(PL)(2e-12, 2) == approx(3, rel=0.01) and "sign" in table.notes[0]


def hdu(name, header=(), **columns):
    table = fits.table_to_hdu(Table(columns))
    table.header.update({"EXTNAME": name, **dict(header)})
    return table


def matrix(edges, first, rows, **header):
    groups = np.array(first, ndmin=2).T
    shape = {"N_GRP": [groups.shape[1]] * len(rows), "F_CHAN": groups}
    shape["N_CHAN"] = 0 * groups + rows.shape[1] // groups.shape[1]
    header = {"HDUCLAS3": "FULL", "TLMIN4": 0} | header
    return hdu("MATRIX", header, ENERG_LO=edges[:-1], ENERG_HI=edges[1:], **shape, MATRIX=rows)


DIAGONAL = EDGES, np.arange(8), np.full((8, 1), 100.0)


def read(folder, matrices=None, header=(), name="pha", **columns):
    bounds = hdu("EBOUNDS", {"TLMIN1": 0}, CHANNEL=np.arange(8), E_MIN=EDGES[:-1], E_MAX=EDGES[1:])
    keys = {"EXPOSURE": 10.0, "RESPFILE": "rsp", "POISSERR": True, **dict(header)}
    spectrum = hdu("SPECTRUM", keys, **(columns or {"COUNTS": np.full(8, 10)}))
    files = {"rsp": [*(matrices or [matrix(*DIAGONAL)]), bounds], "pha": [spectrum]}
    for file, tables in files.items():
        fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(folder / file, overwrite=True)
    return gl.read_ogip(folder / name, "keV")


def folded(spectrum):
    return spectrum.response.fold(PL, 1, 0)


def test_the_matrices_of_a_file_add_up_unless_they_are_of_different_times(tmp_path):
    tail = EDGES[::4], [0, 0], np.full((2, 8), 0.5)
    spectrum = read(tmp_path, [matrix(*DIAGONAL, EXTVER=1), matrix(*tail, EXTVER=2)])
    assert folded(spectrum) == approx(10 * (100 + 8 * 0.5)) and "added" in spectrum.notes[0]
    with pytest.raises(ValueError, match="pick one"):
        read(tmp_path, [matrix(*DIAGONAL, EXTVER=k, TSTART=k) for k in (1, 2)])


def test_groups_of_channels_that_overlap_add_up(tmp_path):
    twice = matrix(EDGES, [np.arange(8)] * 2, np.tile([70.0, 30], (8, 1)))
    assert folded(read(tmp_path, [twice])) == approx(1000)


def test_channels_count_as_in_ebounds_if_the_matrix_does_not_say(tmp_path):
    table = matrix(EDGES, np.arange(8).clip(1), DIAGONAL[2])
    del table.header["TLMIN4"]
    spectrum = read(tmp_path, [table])
    assert folded(spectrum)[:3] == approx([0, 2000, 1000]) and "TLMIN" in spectrum.notes[0]


def test_net_rates_are_grouped_and_get_their_systematic_error(tmp_path):
    rate, header = np.array([5.0, -1] * 4), {"HDUCLAS2": "NET", "POISSERR": False, "SYS_ERR": 0.25}
    spectrum = read(
        tmp_path, None, header, RATE=rate, STAT_ERR=[0.6, 0.8] * 4, GROUPING=[1, -1] * 4
    )
    assert spectrum.n_on == approx([40] * 4) and spectrum.error == approx([200**0.5] * 4)
    assert spectrum.cost(PL)(0.03, 0) == approx(4 * (40 - 60) ** 2 / 200)


def test_only_the_last_dubious_channels_are_left_over(tmp_path):
    spectrum = read(
        tmp_path, COUNTS=[9] * 8, QUALITY=[0, 0, 2, 2, 0, 0, 2, 2], GROUPING=[1, -1] * 4
    )
    assert np.flatnonzero(~spectrum.good).tolist() == [2, 3]


def test_an_exposure_for_each_channel(tmp_path):
    spectrum = read(tmp_path, COUNTS=[[9] * 8], EXPOSURE=[np.arange(1.0, 9)])
    assert folded(spectrum) == approx(100 * np.arange(1, 9))


@pytest.mark.parametrize(
    "keys",
    [
        {"TIMEUNIT": "h", "TSTART": 48.0},
        {"TIMEZERI": 172_799, "TIMEZERF": 1.0},
        {"TIMEOFFS": 172_800},
    ],
)
def test_other_units_and_offsets_of_the_clock(tmp_path, keys):
    header = {"MJDREF": 50_000.0, "TSTART": 0.0, "TSTOP": 99.0} | keys
    assert read(tmp_path, header=header).start == approx(50_002, abs=1e-7)


@pytest.mark.filterwarnings("ignore")
def test_what_gammapy_adds_to_a_data_set(tmp_path):
    datasets = pytest.importorskip("gammapy.datasets", reason="needs Gammapy")
    from gammapy.maps import MapAxis, RegionGeom
    from gammapy.modeling.models import TemplateNPredModel

    geom = RegionGeom.create(
        "icrs;circle(0,0,.1)", axes=[MapAxis.from_energy_bounds(1, 10, 4, unit="TeV")]
    )
    made = datasets.SpectrumDataset.create(geom, name="d")
    made.background.data[:], made.mask_safe.data[:] = 2, True
    made.models = [TemplateNPredModel(made.background * 5, name="t", datasets_names=["d"])]
    assert gl.from_gammapy(made).background == approx(12)
    made.stat_type = "cash_weighted"
    with pytest.raises(ValueError, match="cash_weighted"):
        gl.from_gammapy(made)
    datasets.SpectrumDatasetOnOff.create(geom).write(tmp_path / "own.fits")
    with pytest.raises(ValueError, match="from_gammapy"):
        gl.read_ogip(tmp_path / "own.fits")


LAW = models.PowerLaw1D(1e-12 * DNDE, 1 * u.TeV, 2)


@pytest.mark.parametrize(
    ("model", "unit"),
    [
        (models.Const1D(2) * LAW, u.TeV),
        (models.RedshiftScaleFactor(0.5) | LAW, u.TeV),
        (fix_inputs(models.Gaussian2D(), {"y": 0.2}), 1),
    ],
)
def test_compound_models_of_astropy(model, unit):
    y = model(ENERGY * unit)
    assert gl.Chi2(ENERGY * unit, 1.1 * y, 0.1 * y, model)(*model.parameters) == approx(3)


def test_what_is_saved_comes_back_exactly_or_is_refused(tmp_path):
    path, unit = tmp_path / "saved.json", u.Unit(1.23456789e-11 * u.m)
    gl.save([3 * unit], path)
    assert gl.load(path)[0].unit.scale == unit.scale
    for value in 2 * u.def_unit("Crab", 3 * u.m), np.clongdouble(1):
        with pytest.raises(TypeError, match="cannot be saved"):
            gl.save([value], path)
    nested = "[" * 10**6 + "]" * 10**6  # deeper than any Python recurses
    path.write_text(f'{{"format": "gammalike result", "version": 1, "result": {nested}}}')
    with pytest.raises(ValueError, match="damaged"):
        gl.load(path)
