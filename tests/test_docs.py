"""The examples in the docs and the notebooks run, and the docs' links lead somewhere."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from conftest import ROOT

import fm_keras.models  # noqa: F401 (fills the registry)
from fm_keras.modeling.recipes import RECIPES

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, cli):
    Path("data").symlink_to(ROOT / "data")
    names, recipes = {"__name__": "example"}, set(RECIPES)
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            for line in code.splitlines():
                assert line.startswith("$ fm-keras ")
                cli(*shlex.split(line, comments=True)[2:])
    for name in set(RECIPES) - recipes:
        del RECIPES[name]


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            assert not anchor or re.search(rf"^#+ {anchor.replace('-', ' ')}$", path.read_text(), re.M | re.I), anchor


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == runpy.run_path(ROOT / "docs/make_api.py")["reference"]()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code"), "outputs are not saved"
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
