"""The examples in the docs print what is shown, the notebooks run, and the docs' links and API page are whole."""

import inspect
import os
import re
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from conftest import ROOT
from scipy.optimize import linear_sum_assignment

import fm_keras as fk

EXAMPLES = runpy.run_path(str(ROOT / "docs/examples.py"))
PAGES, EXAMPLE = EXAMPLES["PAGES"], EXAMPLES["EXAMPLE"]

# Seeded results differ in their last digits between CPUs and library versions, and a search may then choose otherwise.
# That moves a loss or an AUC by thousandths. A wrong model, such as LR for FM, moves it by hundredths.
RELATIVE, ABSOLUTE = 0.02, 0.01
CHOICES_OF_THE_SEARCH = r"(?<=^settings:).*|(?<=^best_epoch:).*|(?<=^weights:).*"
# The digits in an id such as `i69` are no number: two items that nearly tie may swap places.
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d*)?(?:e[-+]?\d+)?")


def is_close(shown, printed, tolerance):
    """Whether two numbers, as text, agree. Whole numbers are counts, and must be equal."""
    if shown.lstrip("-").isdigit() and printed.lstrip("-").isdigit():
        return int(shown) == int(printed)
    decimals = max(len(number.partition(".")[2]) for number in (shown, printed))
    rounding = 1.001 * 10.0 ** -max(decimals, 1)  # 4.449 and 4.451 are printed as 4.4 and 4.5
    return abs(float(shown) - float(printed)) <= max(tolerance, RELATIVE * abs(float(shown)), rounding)


def lines_agree(shown, printed, tolerance):
    """Whether two lines have the same words, in any order, and close numbers, in the same order."""
    words = [sorted(re.findall(r"[^\W\d]+", NUMBER.sub("", line))) for line in (shown, printed)]
    old, new = NUMBER.findall(shown), NUMBER.findall(printed)
    if words[0] != words[1] or len(old) != len(new):
        return False
    return all(is_close(*pair, tolerance) for pair in zip(old, new, strict=True))


def outputs_agree(shown, printed, tolerance=ABSOLUTE, varies=None):
    """Whether each shown line has a printed one of its own, in any order, since tables are sorted by their figures."""
    exempt = re.compile(CHOICES_OF_THE_SEARCH + (f"|{varies}" if varies else ""), re.M)
    old, new = (exempt.sub("", text).splitlines() for text in (shown, printed))
    if len(old) != len(new) or not old:
        return old == new
    agree = np.array([[lines_agree(one, other, tolerance) for other in new] for one in old])
    return bool(agree[linear_sum_assignment(agree, maximize=True)].all())


def allowances(text_before):
    """The arguments of `outputs_agree` that stand in comments just above an example. docs/examples.py lists them."""
    comments = re.search(r"(?:^<!--.*-->\n+)*\Z", text_before, re.M)[0]
    given = dict(re.findall(r"<!-- (\w+): (.*) -->", comments))
    return given | {"tolerance": float(given.get("tolerance", ABSOLUTE))}


def stale_outputs(shown, printed):
    """Each output of a page that differs from that of the same page when it is run again, beside the new one."""
    pairs = zip(EXAMPLE.finditer(shown), EXAMPLE.finditer(printed), strict=True)
    return [
        f"Shown:{old[3]}Printed:{new[3]}"
        for old, new in pairs
        if old[3] and not outputs_agree(old[3], new[3], **allowances(shown[: old.start()]))
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    shown = page.read_text()
    stale = stale_outputs(shown, EXAMPLES["with_outputs"](shown, tmp_path))
    assert not stale, "\n".join([*stale, f"To refresh: python docs/examples.py {page.relative_to(ROOT)}"])


@pytest.mark.parametrize(
    "shown, printed",
    [
        ("log_loss: 0.50294", "log_loss: 0.5071"),
        ("evidence 80.4", "evidence 81.5"),
        ("[4.4]", "[4.5]"),
        ("[0.1  0.72]", "[0.11 0.72]"),
        ("error -0.002", "error 1e-05"),
        ("['i69', 'i41']", "['i41', 'i7']"),
        ("item 0.205\nbrand 0.204", "brand 0.206\nitem 0.203"),
        ("0.50\n0.51", "0.505\n0.492"),
        ("settings: --factors 256\nbest_epoch: 4", "settings: --linear-share 1\nbest_epoch: None"),
    ],
)
def test_the_comparison_allows_what_another_cpu_changes(shown, printed):
    assert outputs_agree(shown, printed)


@pytest.mark.parametrize(
    "shown, printed",
    [
        ("log_loss: 0.535", "log_loss: 0.555"),
        ("evidence 80.4", "evidence 90.4"),
        ("rows: 14287", "rows: 14288"),
        ("[4.4]", "[4.6]"),
        ("[1. 2.]", "[1. 3.]"),
        ("difference -0.03", "difference 0.03"),
        ("auc 0.73", "auc nan"),
        ("[0.2 0.8]", "[0.8 0.2]"),
        ("[0.2 0.8]", "[0.2]"),
        ("fm 0.54\nlr 0.59", "fm 0.59\nlr 0.54"),
        ("0.5\n0.5", "0.5\n0.9"),
        ("worse False", "worse True"),
        ("评分 4.4", "推荐 4.4"),
        ("rows: 1", "rows: 1\nauc: 0.7"),
        ("settings: --factors 256\nauc: 0.7", "settings: --factors 256\nauc: 0.9"),
    ],
)
def test_the_comparison_catches_a_wrong_figure_or_word(shown, printed):
    assert not outputs_agree(shown, printed)


def test_a_comment_loosens_the_comparison_of_the_next_example_alone():
    def page(first, second):
        blocks = (f"```python\npass\n```\n\n```output\n{output}\n```\n" for output in (first, second))
        return "<!-- tolerance: 0.1 -->\n<!-- varies: in .* -->\n\n" + "\n".join(blocks)

    shown = page("0.50 in 3 s at /a", "0.50 in 3 s")
    assert not stale_outputs(shown, page("0.58 in 12 s at /b", "0.50 in 3 s"))
    assert stale_outputs(shown, page("0.70 in 3 s at /a", "0.50 in 3 s"))
    assert stale_outputs(shown, page("0.50 in 3 s at /a", "0.58 in 3 s"))
    assert stale_outputs(shown, page("0.50 in 3 s at /a", "0.50 in 12 s"))


def anchors(page):
    """The anchors that a git host gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", EXAMPLE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            assert not anchor or anchor in anchors(path), f"{page.name}: {target}#{anchor}"


def test_the_api_page_lists_every_public_name():
    listed, module = set(), None
    for directive, name in re.findall(r"^\.\. (\w+):: (\S+)", (ROOT / "docs/api.md").read_text(), re.M):
        if directive == "currentmodule":
            module = name
        else:
            listed.add(f"{module}.{name}")
    public = {f"fm_keras.{name}" for name in fk.__all__ if not inspect.ismodule(getattr(fk, name))}
    for module in (fk.datasets, fk.layers, fk.plots):
        for name, value in inspect.getmembers(module, callable):
            if not name.startswith("_") and value.__module__.startswith(module.__name__):
                public.add(f"{module.__name__}.{value.__name__}")
    assert {"fm_keras.FM", "fm_keras.layers.CrossLayer", "fm_keras.plots.calibration"} <= public
    assert not public - listed


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code"), "outputs are not saved"
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
