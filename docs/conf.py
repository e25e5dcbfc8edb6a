"""Sphinx settings."""

import os

from docutils import nodes
from sphinx.util.nodes import make_refnode

import gammalike

project, release = "gammalike", gammalike.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
]
exclude_patterns = [
    "_build",
    "tutorials/README.md",
    "**/.ipynb_checkpoints",
]
html_theme, html_show_copyright = "furo", False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_default_options = {"members": True, "imported-members": True}
autosummary_generate = False
napoleon_custom_sections = [("Attributes", "params_style")]  # which takes several names on a line
default_role = "code"

os.environ.pop("MPLBACKEND", None)  # the notebooks must draw inline
nb_execution_mode, nb_execution_timeout, nb_execution_raise_on_error = "force", 180, True
# Without its real data, a notebook is shown with its stored outputs.
_needs_data = {"9-crab.ipynb": "GAMMAPY_DATA", "11-dark-matter.ipynb": "GAMMALIKE_DATA"}
nb_execution_excludepatterns = [
    notebook for notebook, variable in _needs_data.items() if not os.environ.get(variable)
]


def link_names(app, doctree, page):
    """Link each public name that a page sets as code, such as `gl.fit(cost)`, to the reference."""
    known = app.env.get_domain("py").objects
    for code in list(doctree.findall(nodes.literal)):
        name = code.astext().partition("(")[0].removeprefix("gl.").removeprefix("gammalike.")
        # A bare word such as `fit` or `interval` may as well be a variable or a method.
        is_clear = not code.astext().isalpha() or not name.islower()
        targets = [f"gammalike.{module}{name}" for module in ("", "toys.", "astro.")]
        found = [known[target] for target in targets if target in known]
        if is_clear and found and not isinstance(code.parent, nodes.reference | nodes.title):
            link = make_refnode(
                app.builder, page, found[0].docname, found[0].node_id, code.deepcopy()
            )
            code.replace_self(link)


def link_manual(app, page, source):
    """Mend the notebooks' links to the manual, which are written for the repository."""
    source[0] = source[0].replace("](../docs/", "](../")


def setup(app):
    """Register both kinds of link."""
    app.connect("source-read", link_manual)
    app.connect("doctree-resolved", link_names)
