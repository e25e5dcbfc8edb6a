"""Public files with unusual columns or layouts, against computations from their raw numbers."""

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import QTable
from pytest import approx
from scipy.optimize import least_squares, minimize
from scipy.stats import norm

import gammalike as gl
from tests.support import real

PL = gl.spectra.power_law


def fitted(cost, amplitude=1e-12):
    return list(gl.fit(cost, {"amplitude": amplitude, "index": 2}).values)


def best_power_law(predict, y, lower, upper, start):
    def pulls(p):
        model = predict(np.exp(p[0]), p[1])
        return (model - y) / np.where(model > y, upper, lower)

    found = least_squares(pulls, [np.log(start), 2], xtol=1e-13, ftol=1e-13).x
    return [np.exp(found[0]), found[1]]


def integrals(low, high, amplitude, index):
    return amplitude * (high ** (1 - index) - low ** (1 - index)) / (1 - index)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("98-sed", [2.214e-13, 2.801]),
        ("74-sed-1", [2.597e-13, 2.607]),
        ("27-sed", [1.430e-12, 2.999]),
    ],
)
def test_gamma_cat(name, values):
    table = gl.read_flux_points(real(f"reported/gamma-cat/tev-0000{name}.ecsv"))
    assert fitted(table.cost(PL)) == approx(values, rel=2e-3, abs=0)


@pytest.mark.parametrize(
    ("name", "kind", "z"),
    [
        ("gamma-cat/tev-000037-sed", "dnde", np.nan),
        ("gamma-cat/tev-000119-sed", "dnde", 1),
        ("vtscat/VER-000058-sed-1", "e2dnde", norm.ppf(0.95)),
        ("vtscat/MW-000023-sed", "e2dnde", np.nan),
        ("3fgl/3FGL_J0000.2-3738", "flux", 2),
    ],
)
def test_tables(name, kind, z):
    path = real(f"reported/{name}.ecsv")
    table = QTable.read(path)
    unit = {"dnde": "cm-2 s-1 TeV-1", "e2dnde": "TeV cm-2 s-1", "flux": "cm-2 s-1"}[kind]

    def column(end):
        return table[kind + end].to_value(unit) if kind + end in table.colnames else np.nan

    def energy(name):
        return table[name].to_value("TeV", u.spectral()).astype(float)

    def predict(*values):
        if kind == "flux":
            return integrals(energy("e_min"), energy("e_max"), *values)
        return PL(energy("e_ref"), *values) * energy("e_ref") ** (2 * (kind == "e2dnde"))

    y, of_limit = column(""), column("_ul") / z
    is_limit = np.isfinite(of_limit + np.zeros(len(y)))
    lower = np.fmax(np.fmax(column("_errn"), y - column("_min")), column("_err"))
    upper = np.fmax(np.fmax(column("_errp"), column("_max") - y), column("_err"))
    errors = (np.where(is_limit, of_limit, own) for own in (lower, upper))
    right = best_power_law(predict, np.where(is_limit, 0, y), *errors, 1e-12)
    assert fitted(gl.read_flux_points(path).cost(PL)) == approx(right, rel=5e-3, abs=0)


def folder(path):
    """What gives the counts per second of a power law, from a full response."""
    table = fits.getdata(path, "SPECRESP MATRIX")
    matrix = np.zeros((len(table), len(fits.getdata(path, "EBOUNDS"))))
    for out, row in zip(matrix, table, strict=True):
        groups = zip(np.ravel(row["F_CHAN"]), np.ravel(row["N_CHAN"]), strict=True)
        channels = [
            k - 1
            for first, size in list(groups)[: row["N_GRP"]]
            for k in range(first, first + size)
        ]
        out[channels] = row["MATRIX"][: len(channels)]
    low, high = table["ENERG_LO"].astype(float), table["ENERG_HI"].astype(float)
    return lambda *values: integrals(low, high, *values) @ matrix


def test_net_rates_of_rosat():
    path, rmf = real("reported/rosat/xrbg_xspec.pi"), real("ogip/rosat/pspcc_gain1_256.rsp")
    data, fold = fits.getdata(path, "SPECTRUM"), folder(rmf)
    starts = np.flatnonzero(data["GROUPING"] != -1)
    good = np.add.reduceat(data["QUALITY"], starts) == 0
    rate, variance = (
        np.add.reduceat(a.astype(float), starts)[good]
        for a in (data["RATE"], data["STAT_ERR"] ** 2)
    )
    right = best_power_law(
        lambda *p: np.add.reduceat(fold(*p), starts)[good], rate, variance**0.5, variance**0.5, 1e-6
    )
    cost = gl.read_ogip(path, "keV", rmf=rmf).cost(PL)
    assert cost.ndata == good.sum() and fitted(cost, 1e-6) == approx(right, rel=1e-3, abs=0)


def test_overflow_channels_that_overlap():
    path, rmf = real("reported/bayspec/me.src2"), real("reported/bayspec/me.rsp2")
    spectrum = gl.read_ogip(f"{path}{{1}}", "keV", rmf=rmf, background="none")
    row = fits.getdata(path, "SPECTRUM")[0]
    good, fold = row["QUALITY"] == 0, folder(rmf)

    def cost(p):
        return gl.cstat(row["COUNTS"], row["EXPOSURE"] * fold(np.exp(p[0]), p[1]))[good].sum()

    log, index = minimize(cost, [3, 1.5], method="Nelder-Mead", options={"xatol": 1e-7}).x
    assert fitted(spectrum.cost(PL), 1) == approx([np.exp(log), index], rel=1e-3)
