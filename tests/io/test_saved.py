"""Saved results come back exactly, and bad files are named."""

import copy
import dataclasses
import json
import os
import pickle
import re
from collections.abc import Mapping

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx

import gammalike as gl
from gammalike.io.loaded_fit import numbers_of
from gammalike.io.registry import RESULTS, resolve
from gammalike.results import Limit, Result
from tests.io.stored import CALLS, FOLDER, TOYS, one_bin, spectrum


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.json"


@pytest.fixture
def reloaded(path):
    def save_and_load(result):
        gl.save(result, path)
        return gl.load(path)

    return save_and_load


def assert_same(found, expected):
    if isinstance(expected, gl.Fit):
        assert_same(numbers_of(found), numbers_of(expected))
    elif isinstance(expected, Result):
        assert type(found) is type(expected)
        for field in dataclasses.fields(expected):
            if field.name != "origin":
                assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, Mapping):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert not isinstance(expected, np.ndarray) or type(found) is type(expected)
        assert np.asarray(found).dtype == np.asarray(expected).dtype
        np.testing.assert_equal(np.ma.getdata(found), np.ma.getdata(expected))
        np.testing.assert_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))


@pytest.mark.parametrize("name", CALLS)
def test_every_result_comes_back(name, reloaded, path):
    result = CALLS[name]()
    loaded = reloaded(result)
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["result"]["name"] == name
    assert_same(loaded, result)
    assert repr(loaded) == repr(result)
    assert loaded._repr_html_() == re.sub("<img.*?>", "", result._repr_html_())


def assert_holds(written, stored):
    """All that a stored file says is written again; fields may have been added since."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(written[key], value)
    elif isinstance(stored, list):
        for pair in zip(written, stored, strict=True):
            assert_holds(*pair)
    else:
        assert written == stored


@pytest.mark.parametrize("name", CALLS)
def test_the_stored_file_of_each_type_loads(name, path):
    stored = FOLDER / f"{name}.json"
    gl.save(gl.load(stored), path)
    assert_holds(*(json.loads(file.read_text())["result"] for file in (path, stored)))


def test_stored_files_still_mean_the_same():
    assert gl.load(FOLDER / "Wilks.json").significance == approx(gl.li_ma(12, 20, 0.25), rel=1e-4)
    fit = gl.load(FOLDER / "Fit.json")
    assert gl.propagate(lambda index: index, fit).error == approx(spectrum().errors[1], rel=1e-3)
    cost = gl.load(FOLDER / "FluxPoints.json").cost(gl.spectra.power_law)
    # The second of the two points is no detection, so they alone leave the index open.
    again = gl.fit(cost, fit.values.to_dict(), fixed={"index": fit.values["index"]})
    assert again.values["amplitude"] == approx(fit.values["amplitude"], abs=2 * again.errors[0])


@pytest.mark.parametrize("name", TOYS)
def test_stored_toys_merge_with_fresh_ones(name):
    stored, fresh = gl.load(FOLDER / f"{name}.json"), TOYS[name](2)
    np.testing.assert_equal(gl.toys.merge(stored, fresh).n, stored.n + fresh.n)


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def test_every_type_is_registered():
    """A new result type needs one line in ``gammalike/io/registry.py``."""
    ours = {kind for kind in descendants(Result) if kind.__module__.startswith("gammalike.")}
    leaves = {kind for kind in ours if not kind.__subclasses__()}
    assert not leaves - set(map(resolve, RESULTS.values()))


def limit(value):
    return Limit(name="<b>Γ</b>", value=value, side="upper", cl=0.95, method="profile")


@pytest.mark.parametrize(
    "value",
    [
        np.inf,
        np.nan,
        -0.0,
        np.array([np.nan, -np.inf, 5e-324, 0.1 + 0.2]),
        np.random.default_rng(1).normal(size=(3, 4)).T * 1e-300,
        np.array(0.1, "f4"),
        np.empty((0, 2)),
        np.ma.masked_invalid([1, np.nan]),
    ],
)
def test_numbers_are_exact(value, reloaded):
    assert_same(reloaded(limit(value)), limit(value))


def test_collections_of_results(reloaded):
    results = {10.0: [limit(1.0), limit(2.0)], ("type", 3): limit(3.0)}
    assert_same(reloaded(results), results)


def test_quantities_keep_their_unit(reloaded):
    u = pytest.importorskip("astropy.units")
    found = reloaded({"masses": [10, 0.1] * u.GeV, "j": 1e19 * u.Unit("GeV2 cm-5")})
    assert (found["masses"].value.tolist(), found["masses"].unit) == ([10, 0.1], u.GeV)
    assert found["j"] == 1e19 * u.GeV**2 / u.cm**5


def test_a_loaded_fit_propagates(reloaded):
    cost = gl.Chi2([1, 2, 3], [2, 3, 5], 0.5, lambda x, a, b, c: a + b * x + c)
    fit = gl.fit(cost, {"a": 1, "b": 1}, fixed={"c": 0.5})
    loaded = reloaded(reloaded(fit))
    assert (loaded.fval, loaded.ndof, loaded.nfit) == (fit.fval, 1, 2)
    assert loaded.covariance["a", "b"] == fit.covariance["a", "b"]
    for method in ("linear", "mc"):
        ours, theirs = (gl.propagate(lambda a, b: a * b, f, method, rng=1) for f in (loaded, fit))
        assert (ours.value, ours.error) == (theirs.value, theirs.error)
    for twin in (copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert gl.propagate(lambda b: b, twin).error == approx(fit.errors["b"])
    assert gl.fit(cost, loaded.values.to_dict(), fixed={"c": 0.5}).fval == approx(fit.fval)


def test_a_loaded_fit_keeps_its_bounds_and_notes(reloaded):
    fit = gl.fit(gl.CStat(4, background=10), {"signal": 1})
    loaded = reloaded(fit)
    assert loaded.notes == fit.notes != ()
    assert "on its bound" in repr(loaded)
    with pytest.raises(ValueError, match="no symmetric error"):
        gl.propagate(lambda signal: signal, loaded)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.cost,
        lambda fit: fit.minuit,
        lambda fit: gl.upper_limit(fit, "amplitude"),
        lambda fit: gl.interval(fit, "index"),
        lambda fit: gl.wilks(fit, {"index": 2}),
        lambda fit: gl.profile(fit, "index"),
        lambda fit: gl.contour(fit, "amplitude", "index"),
        lambda fit: gl.flux_points(fit, [1, 8]),
        lambda fit: gl.goodness_of_fit(fit),
        lambda fit: gl.toys.estimates(fit),
        lambda fit: gl.plot.counts(fit),
        lambda fit: gl.fit(fit),
    ],
)
def test_what_needs_the_cost_says_so(call, reloaded):
    with pytest.raises(TypeError, match="loaded from a file"):
        call(reloaded(spectrum()))


@pytest.mark.parametrize("name", TOYS)
def test_loaded_toys_merge(name, reloaded):
    first, second = TOYS[name](1), TOYS[name](2)
    merged = gl.toys.merge(first, second)
    assert_same(gl.toys.merge(reloaded(first), reloaded(second)), merged)
    assert_same(reloaded(gl.toys.merge(first, reloaded(second))), merged)
    with pytest.raises(ValueError, match="same rng"):
        gl.toys.merge(reloaded(merged), first)


def edited(path, change):
    gl.save(limit(np.array([1.0, 2.0])), path)
    content = json.loads(path.read_text())
    change(content, content["result"]["fields"])
    path.write_text(json.dumps(content))
    return path


def test_a_field_that_was_added_later_takes_its_default(path):
    assert gl.load(edited(path, lambda _, fields: fields.pop("floored"))).floored is False


DAMAGE = {
    "format version 2.*newer gammalike": lambda file, _: file.update(version=2),
    "is not a result that gammalike saved": lambda file, _: file.pop("format"),
    "damaged: it lacks 'result'": lambda file, _: file.pop("result"),
    "kind of result 'results:Limit'": lambda file, _: file["result"].update(name="results:Limit"),
    "field 'colour' of Limit.*newer": lambda _, fields: fields.update(colour=1),
    "damaged: .*missing.*'cl'": lambda _, fields: fields.pop("cl"),
    "damaged: unsupported operand": lambda _, fields: fields.update(cl="high"),
    "damaged: cannot reshape": lambda _, fields: fields["value"]["data"].pop(),
    "damaged: an array holds null": lambda _, fields: fields["value"].update(data=[1, None]),
    "type of array 'object'": lambda _, fields: fields["value"].update(dtype="object"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_is_named_with_the_cause(message, path):
    with pytest.raises(ValueError, match=rf"result\.json .*{message}"):
        gl.load(edited(path, DAMAGE[message]))


def test_files_that_are_cut_short_or_are_not_json(path):
    gl.save(spectrum(), path)
    whole = path.read_bytes()
    for content in (b"", whole[:-20], pickle.dumps(limit(1.0))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or is not JSON"):
            gl.load(path)


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    gl.save(limit(1.0), path)
    with pytest.raises(TypeError, match="a function cannot be saved"):
        gl.save([limit(2.0), one_bin], path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        gl.save(limit(2.0), path)
    assert gl.load(path).value == 1
    assert list(path.parent.iterdir()) == [path]


def test_bad_arguments_are_named(path):
    with pytest.raises(TypeError, match=r"not Minuit; for a Minuit, save gl\.fit"):
        gl.save(Minuit(gl.CStat(4), signal=1), path)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        gl.save(limit(1.0), path / "deeper.json")
    with pytest.raises(ValueError, match="not a plain file"):
        gl.save(limit(1.0), path.parent)
