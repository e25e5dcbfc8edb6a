"""Reference tables, real data and the few models that many tests share."""

import csv
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import gammalike as gl

DATA = Path(__file__).parent / "data"


def table(name):
    """Rows of a reference table, with numbers as floats and empty cells as None."""

    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text or None

    with open(DATA / f"{name}.csv") as file:
        return [{key: cell(text) for key, text in row.items()} for row in csv.DictReader(file)]


def close(value, tolerance):
    """The tables' tolerance: |error| <= tolerance * (1 + |value|), or a little less."""
    return pytest.approx(value, rel=tolerance, abs=tolerance)


def case(name):
    """Settings and reference numbers of a real observation."""
    return json.loads((DATA / "cases.json").read_text())[name]


def real(path):
    """The path of a real data file; the test is skipped without them."""
    root = os.environ.get("GAMMALIKE_DATA")
    if not root:
        pytest.skip("needs the real observations: set GAMMALIKE_DATA (see CONTRIBUTING.md)")
    return Path(root) / path


def require_for(source):
    """Skip an example unless the data and the packages that its source names are there."""
    if "GAMMAPY_DATA" in source and not os.environ.get("GAMMAPY_DATA"):
        pytest.skip("needs the real observations: set GAMMALIKE_DATA (see CONTRIBUTING.md)")
    if "import emcee" in source:
        pytest.importorskip("emcee")
    if "from gammapy" in source:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pytest.importorskip("gammapy.datasets", reason="needs Gammapy, from the bench extra")


def crab_like(bins=32):
    """A response and ON-region background like those of two hours with H.E.S.S."""
    edges = np.geomspace(0.7, 28, bins + 1)
    area = 3e9 * (1 - 0.8 * np.exp(-edges[1:] / 2))
    return gl.Response(edges, area * 6300), 27 * np.diff(-(edges**-1.2)) / 0.7**-1.2


def real_table(path):
    return np.genfromtxt(real(path), delimiter=",", names=True)


def crab(name, model, **options):
    """The summed cost of one of the Crab cases."""
    settings = case(name)["settings"]
    return sum(
        gl.read_ogip(real(path)).cost(model, settings["energy_range_tev"][instrument], **options)
        for instrument, paths in settings["files"].items()
        for path in paths
    )


def assert_uniform(p_values):
    assert scipy.stats.kstest(p_values, "uniform").pvalue > 0.002


def assert_matches(fit, reference):
    """Values within 0.02 sigma, and errors and intervals within 1 %."""
    names, errors = reference["parameters"], np.array(reference["errors"])
    assert np.abs((fit.values[names] - reference["values"]) / errors).max() < 0.02
    np.testing.assert_allclose(fit.errors[names], errors, rtol=0.01)
    assert fit.fval == pytest.approx(reference["stat"], abs=1e-3)
    for name, offsets in reference.get("profile_errors", {}).items():
        ends = gl.interval(fit, name)
        np.testing.assert_allclose(
            np.array([ends.lower, ends.upper]) - ends.best, offsets, rtol=0.01
        )


def slow(values):
    """Mark some of a test's parameters as slow."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
