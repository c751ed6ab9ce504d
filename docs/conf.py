"""Sphinx's configuration, for `make site`.

The source folder is the repository's root, so that a relative link works on a git host and in the site alike.
"""

import re
from pathlib import Path

import fm_keras

project = "fm_keras"
release = fm_keras.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs", "docs/*", "benchmarks", "data", "*/README.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4  # the anchors that git hosts give to headings

default_role = "code"  # docstrings write `name`, as Markdown does
autodoc_inherit_docstrings = False  # Keras's are Markdown
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True  # or an attribute that is also a property is listed twice
strip_signature_backslash = True  # or `classes_` is read as a link, and loses its underscore
maximum_signature_line_length = 120

html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def add_sidebar(app, docname, source):
    """Make a hidden toctree of each table of links in index.md, which thus stays plain Markdown."""
    if docname != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        caption = section.splitlines()[0]
        pages = re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", section, re.M)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def add_front_page(app, error):
    """Send a visitor of the site's root on to the manual's index."""
    if not error:
        Path(app.outdir, "index.html").write_text(f'<meta http-equiv="refresh" content="0; url={root_doc}.html">\n')


def setup(app):
    app.connect("source-read", add_sidebar)
    app.connect("build-finished", add_front_page)
