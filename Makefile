PYTHON ?= python3

PYTEST = pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-quick test-oldest lint docs site

.venv/installed-core: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -e .
	touch $@

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -e ".[dev]"
	touch $@

# Every lower bound in setup.cfg becomes the version that is installed.
.venv-oldest/installed: setup.cfg
	$(PYTHON) -m venv .venv-oldest
	sed -n 's/^  *\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2.*/p' setup.cfg > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/constraints.txt -e ".[dev]"
	touch $@

demo: .venv/installed-core
	mkdir -p build/demo
	head -n 10001 data/ads.csv > build/demo/train.csv
	(head -n 1 data/ads.csv; tail -n 2000 data/ads.csv) > build/demo/test.csv
	.venv/bin/fm-keras train build/demo/train.csv --label click --model ffm --out build/demo/model.keras
	.venv/bin/fm-keras evaluate build/demo/model.keras build/demo/test.csv
	.venv/bin/fm-keras export build/demo/model.keras build/demo/serving

test: .venv/installed
	.venv/bin/$(PYTEST)

test-quick: .venv/installed
	.venv/bin/$(PYTEST) -m "not slow"

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/$(PYTEST)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Runs the examples and the notebooks again to save what they print.
docs: .venv/installed
	.venv/bin/python docs/examples.py
	PATH="$(CURDIR)/.venv/bin:$$PATH" .venv/bin/python docs/run_notebooks.py

# Builds the manual into build/site. It starts afresh, since Sphinx warns only of the pages that it reads anew.
site: .venv/installed
	rm -rf build/site
	.venv/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site
