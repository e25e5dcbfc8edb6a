"""The examples in the README and the manual, and the quickstart."""

import doctest
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gammalike as gl
from tests.support import case, real, require_for

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("tutorials/*.ipynb"))
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:::distributed")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    names = {}
    for kind, source in BLOCK.findall(page.read_text("utf-8")):
        require_for(source)
        if kind == "python":
            exec(source, names)
        else:
            example = doctest.DocTestParser().get_doctest(source, names, page.name, str(page), 0)
            assert not runner.run(example, clear_globs=False).failed
            names = example.globs


def cells(path, kind):
    notebook = json.loads(path.read_text("utf-8"))
    return [cell for cell in notebook["cells"] if cell["cell_type"] == kind]


def outputs(path):
    return [output for cell in cells(path, "code") for output in cell["outputs"]]


each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)


@each_notebook
def test_notebooks_are_stored_as_run(path):
    order = [cell["execution_count"] for cell in cells(path, "code")]
    assert order == list(range(1, len(order) + 1))
    for output in outputs(path):
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
    assert any("image/png" in output.get("data", {}) for output in outputs(path))
    assert path.stat().st_size < 300_000


@each_notebook
def test_notebooks_end_with_exercises_and_reading(path):
    text = "\n".join("".join(cell["source"]) for cell in cells(path, "markdown"))
    _, exercises, reading = re.split(r"^## (?:Exercises|Further reading)$", text, flags=re.M)
    answers = exercises.count("<details><summary>Answer</summary>")
    assert answers == exercises.count("</details>") >= 2
    assert reading.strip()


def quickstart(folder, *arguments):
    script = ROOT / "tutorials" / "quickstart.py"
    command = [sys.executable, script, "--output", folder / "figure.png", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_quickstart_finds_the_simulated_index(tmp_path):
    index, error = map(
        float, re.search(r"index (\S+) \+- (\S+)", quickstart(tmp_path).stdout).groups()
    )
    assert abs(index - 2.6) < 3 * error
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_quickstart_without_a_detection(tmp_path):
    assert "upper limit for an assumed index of 2.5" in quickstart(tmp_path, "--flux", "0").stdout
    assert (tmp_path / "figure.png").exists()


def test_quickstart_on_the_crab(tmp_path):
    files = map(real, case("crab_hess")["settings"]["files"]["hess"])
    printed = quickstart(tmp_path, *files, "--energy-range", "0.66", "30").stdout
    assert "index 2.676 +- 0.075" in printed and "Decorrelation energy: 1.59 TeV" in printed


def test_quickstart_names_a_missing_file(tmp_path):
    done = quickstart(tmp_path, "absent.fits")
    assert done.returncode and "absent.fits" in done.stderr and "Traceback" not in done.stderr


def test_the_summary_of_the_reference_has_every_name():
    listed = set(re.findall(r"~gammalike\.(\S+)", (ROOT / "docs" / "api.md").read_text("utf-8")))
    names = {*gl.__all__, *(f"toys.{name}" for name in gl.toys.__all__)}
    assert names - listed == {"plot", "psf", "spectra", "toys"}


def test_the_version_is_the_same_everywhere():
    assert f"\nversion: {gl.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {gl.__version__} " in (ROOT / "CHANGELOG.md").read_text("utf-8")
