"""The layers, the import and the public names."""

import ast
import graphlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import gammalike as gl

LAYERS = [
    {"numerics"},
    {"inputs"},
    {"stats", "laws", "printing", "results", "workers"},
    {"instrument"},
    {"cost"},
    {"fitting"},
    {"limits", "each"},
    {"counting", "inference"},
    {"toys"},
    {"astro"},
    {"io"},
    {"plot"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
PACKAGE = Path(gl.__file__).parent


def test_layers_import_only_from_above():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = DEPTH[path.relative_to(PACKAGE).with_suffix("").parts[0]]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gammalike"):
                parts = {*node.module.split(".")[1:2]} or {alias.name for alias in node.names}
                assert max(DEPTH[part] for part in parts) <= own, f"{path} imports {node.module}"


def imports(node):
    """The dotted names that code imports when it runs, also inside functions."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) in (
        "TYPE_CHECKING",
        "typing.TYPE_CHECKING",
    )
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imports(child)


def test_no_modules_import_each_other_in_a_circle():
    trees = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        trees[name.removesuffix(".__init__")] = ast.parse(path.read_text("utf-8"))
    graph = {
        name: {target if target in trees else target.rpartition(".")[0] for target in imports(tree)}
        for name, tree in trees.items()
    }
    assert "gammalike.fitting.fit" in graph["gammalike"]
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle


def test_the_import_is_light():
    code = "import sys, gammalike; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"matplotlib", "astropy", "joblib", "tqdm", "pandas", "gammapy"}
    heavy |= {f"scipy.{name}" for name in ("special", "stats", "optimize", "linalg", "interpolate")}
    assert not heavy & set(loaded)


@pytest.mark.parametrize("module", [gl, gl.toys, gl.plot, gl.spectra, gl.psf])
def test_public_names_have_examples(module):
    public = [getattr(module, name) for name in module.__all__]
    assert not [p for p in public if not inspect.ismodule(p) and ">>>" not in p.__doc__]


@pytest.mark.parametrize(
    ("package", "call"),
    [
        ("astropy", lambda: gl.read_ogip("any.fits")),
        ("joblib", lambda: gl.toys.estimates(gl.fit(gl.CStat(4), {"signal": 1}), n_jobs=2)),
        ("pandas", lambda: gl.fit(gl.CStat(4), {"signal": 1}).to_pandas()),
    ],
)
def test_a_missing_extra_is_named(package, call, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        call()


@pytest.mark.parametrize("path", ["flux_points:FluxPoints", "psf:king", "variability:LightCurve"])
def test_the_short_paths_of_astro(path):
    assert pkgutil.resolve_name(f"gammalike.astro.{path}").__module__.count(".") == 3
