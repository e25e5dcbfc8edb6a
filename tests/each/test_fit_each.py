"""Each row of `fit_each` and of its helpers is what that experiment gives alone."""

import pickle

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx
from scipy.stats import norm

import gammalike as gl
from tests import maps

PL = gl.spectra.power_law
EDGES = np.geomspace(0.3, 30, 13)
X = np.linspace(-3, 3, 15)
START = {"amplitude": 1e-11, "index": 2}


def bump(x, height, mean=0.0):
    return height * np.exp(-0.5 * ((x - mean) / 0.5) ** 2)


def scaled(x, height):
    return height * x


def logarithmic(x, height):
    return 10**height * x


def responses(rng, has_migration):
    true = np.geomspace(0.1, 100, 25)
    for exposure in np.geomspace(2e10, 1e14, 10):
        width = rng.uniform(0.1, 0.3)
        migration = np.diff(
            norm.cdf(np.log(EDGES / np.sqrt(true[1:] * true[:-1])[:, None]) / width)
        )
        options = {"true_edges": true, "migration": migration} if has_migration else {}
        yield gl.Response(EDGES, exposure, **options)


def spectra(rng, has_migration=False, off=25, **options):
    costs = []
    for k, response in enumerate(responses(rng, has_migration)):
        n_on = rng.poisson(response.fold(PL, 1e-10, 2.3) + off / 5)
        mask = np.arange(12) >= k % 3
        costs.append(gl.OnOff(n_on, rng.poisson(off, 12), 0.2, response, PL, mask=mask, **options))
    return costs


def pixels(rng, background=2.0):
    shapes = rng.uniform(0.5, 2, (10, 1)) * bump(X, 1)
    return rng.poisson(background + np.linspace(0, 8, 10)[:, None] * shapes), shapes


def lines(rng):
    means = (bump(X, height, rng.uniform(-2, 2)) + 5 for height in np.geomspace(1, 300, 10))
    return [gl.CStat(rng.poisson(mean), X, bump, background=5) for mean in means]


def known_backgrounds(rng, model=scaled, background=2.0, **options):
    rows = zip(*pixels(rng, background), strict=True)
    return [gl.CStat(n, x, model, background=background, **options) for n, x in rows]


HEIGHT = {"start": {"height": 1}}
CASES = {
    "spectra": (spectra, {"start": START}),
    "migration": (lambda rng: spectra(rng, True), {"start": START}),
    "sparse": (
        lambda rng: spectra(rng, off=1),
        {"start": {"amplitude": 1e-11}, "fixed": {"index": 2}},
    ),
    "nuisances": (
        lambda rng: spectra(rng, efficiency=gl.LogNormal(1, 0.2), energy_scale=gl.Normal(1, 0.1)),
        {"start": START, "limits": {"index": (0, 6)}},
    ),
    "pixels": (known_backgrounds, HEIGHT),
    "few counts": (lambda rng: known_backgrounds(rng, background=0.02), HEIGHT),
    "bounded": (known_backgrounds, HEIGHT | {"limits": {"height": (0, 6)}}),
    "logarithm": (lambda rng: known_backgrounds(rng, logarithmic), HEIGHT),
    "lines": (lines, {"start": {"height": 1, "mean": 0}, "limits": {"mean": (-3, 3)}}),
    "chi-square": (lambda rng: [gl.Chi2(X, rng.normal(X), 1, scaled) for _ in range(4)], HEIGHT),
}
STATEMENTS = {
    "interval": lambda fit, name: np.array([(f := gl.interval(fit, name)).lower, f.upper]),
    "upper limit": lambda fit, name: gl.upper_limit(fit, name).value,
    "lower limit": lambda fit, name: gl.lower_limit(fit, name).value,
    "unbounded": lambda fit, name: gl.upper_limit(fit, name, method="unbounded").value,
}


def or_nan(call, *args):
    try:
        return call(*args)
    except (ValueError, gl.FitError):
        return np.nan


@pytest.mark.parametrize("case", CASES)
def test_each_row_is_what_it_gives_alone(case):
    make, options = CASES[case]
    costs = make(np.random.default_rng(1))
    fits, alone = gl.fit_each(costs, **options), [gl.fit(cost, **options) for cost in costs]
    assert fits.fval == approx([fit.fval for fit in alone], abs=1e-4)
    for name in options["start"]:
        errors = np.array([fit.errors[name] for fit in alone])
        assert fits.errors[name] == approx(errors, rel=0.01, abs=0, nan_ok=True)
        for label, statement in STATEMENTS.items():
            found = np.transpose(statement(fits, name))
            for ours, fit, error in zip(found, alone, np.nan_to_num(errors), strict=True):
                expected = or_nan(statement, fit, name) + np.zeros_like(ours)
                assert ours == approx(expected, rel=1e-3, abs=0.01 * error, nan_ok=True), label
    first, *others = options["start"]
    for null in ({first: 0}, *({name: options["start"][name]} for name in others)):
        expected = [or_nan(lambda f, n: gl.wilks(f, n).local_significance, f, null) for f in alone]
        assert gl.wilks(fits, null).local_significance == approx(expected, abs=0.01, nan_ok=True)


@pytest.mark.parametrize("kind", ["CStat", "OnOff", "sparse OnOff", "PGStat"])
def test_the_rows_of_one_cost(kind):
    rng = np.random.default_rng(1)
    counts, shapes = pixels(rng)
    n_off = rng.poisson(0.7 if "sparse" in kind else 20, counts.shape)
    mask = rng.random(counts.shape) > 0.2
    scale = gl.Normal(1, 0.1)

    def cost(rows):
        options = {
            "x": shapes[rows],
            "model": scaled,
            "mask": mask[rows],
            "background_scale": scale,
        }
        if kind == "CStat":
            return gl.CStat(counts[rows], background=2, **options)
        if kind == "PGStat":
            return gl.PGStat(counts[rows], n_off[rows] / 10, 0.5, **options)
        return gl.OnOff(counts[rows], n_off[rows], 2 / n_off.mean(), **options)

    fits = gl.fit_each(cost(slice(None)), **HEIGHT)
    alone = [gl.fit(cost(k), **HEIGHT) for k in range(10)]
    assert fits.fval == approx([fit.fval for fit in alone], abs=1e-4)
    assert fits[-1].fval == approx(alone[-1].fval)
    limits = [gl.upper_limit(fit, "height").value for fit in alone]
    assert gl.upper_limit(fits, "height").value == approx(limits, rel=2e-3)


@pytest.mark.parametrize("layout", ["shared", "columns", "axes"])
def test_coordinates_are_cut_as_numpy_broadcasts(layout):
    exposure = np.linspace(1, 3, 6)[:, None]
    x, model = {
        "shared": (bump(X, 1), scaled),
        "columns": (np.array(np.broadcast_arrays(X, exposure)), lambda x, h: bump(x[0], h) * x[1]),
        "axes": ((X, exposure), lambda x, h: bump(x[0], h) * x[1]),
    }[layout]
    heights = np.arange(1.0, 7)
    counts = np.broadcast_to(
        model(np.asarray(x) if layout != "axes" else x, heights[:, None]), (6, 15)
    )
    fits = gl.fit_each(gl.CStat(counts + 1, x, model, background=1, name=["height"]), **HEIGHT)
    assert fits.values["height"] == approx(heights, rel=1e-3)


def test_a_limit_against_brute_force():
    counts, shapes = pixels(np.random.default_rng(1))
    fits = gl.fit_each(gl.CStat(counts, shapes, scaled, background=2), **HEIGHT)
    limits = gl.upper_limit(fits, "height", method="bounded").value
    for n, shape, limit in zip(counts, shapes, limits, strict=True):
        grid = np.linspace(0, 20, 20_001)
        costs = gl.cstat(n, 2 + grid[:, None] * shape).sum(axis=1)
        assert limit == approx(grid[costs < costs.min() + 2.705543][-1], abs=2e-3)


def test_a_model_that_mixes_its_bins_mixes_no_rows():
    def normalised(x, height):
        return height * x / x.sum()

    counts, shapes = pixels(np.random.default_rng(1))
    costs = [gl.CStat(n, x, normalised, background=2) for n, x in zip(counts, shapes, strict=True)]
    expected = [gl.fit(cost, **HEIGHT).values[0] for cost in costs]
    assert gl.fit_each(costs, **HEIGHT).values["height"] == approx(expected, abs=0.02)


def test_rows_take_few_calls_of_the_model():
    calls = []

    def model(x, height):
        calls.append(1)
        return height * x

    counts = np.random.default_rng(1).poisson(2 + bump(X, 1), (3000, 15))
    fits = gl.fit_each(gl.CStat(counts, bump(X, 1), model, background=2), **HEIGHT)
    gl.upper_limit(fits, "height"), gl.wilks(fits, {"height": 0}), gl.interval(fits, "height")
    assert len(calls) < len(counts)


def test_a_row_that_fails_spares_the_rest():
    counts, shapes = pixels(np.random.default_rng(1), background=0)
    shapes[3] = 0
    mask = np.ones(counts.shape, bool)
    mask[0] = False
    fits = gl.fit_each(gl.CStat(counts, shapes, scaled, mask=mask), **HEIGHT)
    assert np.flatnonzero(~fits.valid).tolist() == [0, 3]
    assert "row 3: failed, since the cost is not finite" in repr(fits)
    test = gl.wilks(fits, {"height": 1})
    for column in fits.values["height"], gl.upper_limit(fits, "height").value, test.p_value:
        assert list(np.isnan(column)) == list(~fits.valid)
    with pytest.raises(ValueError, match="not finite"):
        fits[3]


def test_cls_has_its_bands_and_functions_their_ends():
    fits = gl.fit_each(gl.OnOff([21, 12, 4], [20, 20, 20], 0.25), {"signal": 5})
    found = gl.upper_limit(fits, "signal", method="cls")
    assert found.expected[:, 1] == approx(gl.upper_limit(fits[1], "signal", method="cls").expected)
    halves = gl.interval(fits, lambda signal: signal / 2).upper
    assert halves == approx(gl.interval(fits, "signal").upper / 2, rel=1e-3)


def test_minuits_and_sums_are_experiments_too():
    costs = known_backgrounds(np.random.default_rng(1))[-2:]
    given = Minuit(costs[0], height=1).migrad(), costs[0] + costs[1]
    fits = gl.fit_each(given, **HEIGHT)
    assert fits.fval == approx([given[0].fval, gl.fit(given[1], **HEIGHT).fval], abs=1e-3)


def test_workers_give_the_same():
    pytest.importorskip("joblib")
    costs = spectra(np.random.default_rng(1))
    one, two = (gl.interval(gl.fit_each(costs, START, n_jobs=k), "index") for k in (1, 2))
    assert two.upper == approx(one.upper, nan_ok=True)


def test_it_is_a_table_that_can_be_kept(tmp_path):
    fits = gl.fit_each(spectra(np.random.default_rng(1)), START)
    columns = ["amplitude", "amplitude_error", "index", "index_error", "fval", "valid"]
    assert list(fits.to_pandas()) == fits.to_astropy().colnames == columns
    gl.save([fits, gl.wilks(fits, {"index": 2})], tmp_path / "fits.json")
    loaded, test = gl.load(tmp_path / "fits.json")
    assert loaded.to_pandas().equals(fits.to_pandas()) and len(test.p_value) == len(loaded) == 10
    with pytest.raises(TypeError, match="loaded without their data"):
        gl.upper_limit(loaded, "amplitude")
    assert pickle.loads(pickle.dumps(fits))[9].fval == approx(fits.fval[9], abs=1e-4)


def test_later_changes_of_a_cost_do_not_reach_the_fits():
    costs = known_backgrounds(np.random.default_rng(1))
    fits = gl.fit_each(costs, **HEIGHT)
    before = gl.upper_limit(fits, "height").value
    costs[0].counts = costs[0].counts + 50
    assert list(gl.upper_limit(fits, "height").value) == list(before)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: gl.fit_each([], {}), ValueError, "costs is empty"),
        (lambda c: gl.fit_each(c[0] + c[1], **HEIGHT), TypeError, "pass list"),
        (lambda c: gl.fit_each([c[0], 3], **HEIGHT), TypeError, r"costs\[1\] must be a cost"),
        (lambda c: gl.fit_each([c[0], gl.CStat(3)], **HEIGHT), ValueError, "same parameters"),
        (lambda c: gl.fit_each(c, {"hight": 1}), ValueError, "start has 'hight'"),
        (lambda c: gl.interval(gl.fit_each(c, **HEIGHT), "h"), ValueError, "name has 'h'"),
        (lambda c: gl.wilks(gl.fit_each(c, **HEIGHT), {"h": 0}), ValueError, "null has 'h'"),
        (lambda c: gl.profile(gl.fit_each(c, **HEIGHT), "height"), TypeError, "not Fits"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(known_backgrounds(np.random.default_rng(1)))


@pytest.mark.filterwarnings("ignore")
def test_maps_match_gammapy():
    pytest.importorskip("gammapy.estimators", reason="needs Gammapy")
    field = maps.field(30)
    ours, theirs = maps.with_gammalike(field, "bounded"), maps.with_gammapy(field)()
    assert ours.ts == approx(theirs.ts, abs=0.02) and ours.ts.max() > 100
    assert ours.flux == approx(theirs.flux, abs=1e-12)
    is_excess = ours.flux > 0  # Gammapy counts the rise from a negative flux too
    assert ours.limit[is_excess] == approx(theirs.limit[is_excess], rel=2e-3, abs=0)


def test_parameters_may_be_in_another_order():
    models = [lambda x, a, b: a + b * x] + 3 * [lambda x, b, a: a + b * x]
    fits = gl.fit_each([gl.CStat(100 + 20 * X, X, model) for model in models], {"a": 50, "b": 1})
    assert fits.values["a"] == approx(100, rel=1e-4) and fits.values["b"] == approx(20, rel=1e-3)


@pytest.mark.parametrize("norm_of", [np.max, np.sum])
def test_a_model_that_would_mix_rows(norm_of):
    def model(x, height):
        return height * x / norm_of(x)

    shapes = [size * bump(X, 1) for size in (1, 0.5, 1, 1, 1)]
    costs = [gl.CStat(1e4 + model(x, 1e3), x, model, background=1e4) for x in shapes]
    assert gl.fit_each(costs, {"height": 1}).values["height"] == approx(1e3, rel=1e-3)


def test_a_component_that_takes_counts_in_some_rows():
    x = np.array([1, 1, 1, -1])[:, None] * bump(X, 1)
    fits = gl.fit_each(gl.CStat(50 + 8 * np.abs(x), x, scaled, background=50), {"height": 1})
    alone = [gl.interval(fit, "height").lower for fit in fits]
    assert gl.interval(fits, "height").lower == approx(alone, rel=5e-3) and alone[-1] < 0


@pytest.mark.parametrize("size", [2, 6])
def test_a_row_without_exposure_has_no_flux(size):
    x = np.arange(size)[:, None] * bump(X, 1)
    fits = gl.fit_each(gl.CStat(5 + 8 * x, x, scaled, background=5), {"height": 1})
    assert list(fits.valid) == [False] + [True] * (size - 1) and np.isnan(fits.values["height"][0])
    limit = gl.upper_limit(fits, "height")
    assert np.isnan(limit.value[0]) and "row 0: failed, since no parameter" in limit.notes[0]


def test_a_changed_model_is_refused():
    gain = [1.0]
    counts, x = pixels(np.random.default_rng(1))
    cost = gl.CStat(counts[3:], x[3:], lambda x, height: gain[0] * height * x, background=2)
    fits = gl.fit_each(cost, {"height": 1})
    gain[0] = 2.0
    for question in (lambda: gl.upper_limit(fits, "height"), lambda: fits[-1]):
        with pytest.raises(ValueError, match="have changed"):
            question()


def test_coordinates_are_not_taken_for_rows():
    cost = gl.CStat(np.ones((2, 15)), np.ones((3, 15)), lambda x, height: height * x[0])
    with pytest.raises(ValueError, match="cannot be cut like counts"):
        gl.fit_each(cost, {"height": 1})
