"""Runs the examples of a page. As a program, it writes what they print into all pages: python docs/examples.py

An example is a `python` or a `console` block. What it prints is shown if an `output` block follows it.
tests/test_docs.py compares the two, numbers included, so give every example a seed. A comment above an example
loosens that comparison:

    <!-- tolerance: 0.05 -->      its decimals may be off by this much, as a single row's prediction may
    <!-- varies: ^seconds.* -->   whatever this regular expression matches is not compared, such as times and paths
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from pathlib import Path

from fm_keras import cli
from fm_keras.model.specs import SPECS

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```\n(\n```output\n.*?^```\n)?", re.M | re.S)


def with_outputs(text: str, folder: Path) -> str:
    """The page, with what its examples print now. They run one after the other, in that empty folder."""
    (folder / "data").symlink_to(ROOT / "data")
    names = {"__name__": "example"}

    def run(example: re.Match[str]) -> str:
        language, code, shown = example.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if language == "python":
                exec(code, names)
            else:
                for line in code.splitlines():
                    run_command(line)
        output = "".join(f"{shortened(line)}\n" for line in printed.getvalue().strip("\n").splitlines())
        return f"```{language}\n{code}```\n" + (f"\n```output\n{output}```\n" if shown else "")

    with contextlib.chdir(folder):
        text = EXAMPLE.sub(run, text)
    SPECS.pop("third-order", None)  # the builder that architecture.md adds
    return text


def shortened(line: str) -> str:
    """The chosen settings can fill several lines of a page."""
    return f"{line[:70]} ..." if line.startswith("settings:") and len(line) > 100 else line.rstrip()


def run_command(line: str) -> None:
    assert line.startswith("$ fm-keras "), line
    arguments, sys.argv = sys.argv, shlex.split(line, comments=True)[1:]
    try:
        cli.main()
    except SystemExit as stop:
        assert not stop.code, line
    finally:
        sys.argv = arguments


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]) if sys.argv[1:] else PAGES:
        with tempfile.TemporaryDirectory() as folder:
            page.write_text(with_outputs(page.read_text(), Path(folder)))
