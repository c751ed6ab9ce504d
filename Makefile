PYTHON ?= python3

.PHONY: demo test lint notebooks

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -e ".[dev]"
	touch $@

demo: .venv/installed
	mkdir -p build/demo
	head -n 10001 data/ads.csv > build/demo/train.csv
	(head -n 1 data/ads.csv; tail -n 2000 data/ads.csv) > build/demo/test.csv
	.venv/bin/fm-keras train build/demo/train.csv --label click --model ffm --out build/demo/model.keras
	.venv/bin/fm-keras evaluate build/demo/model.keras build/demo/test.csv
	.venv/bin/fm-keras export build/demo/model.keras build/demo/serving

test: .venv/installed
	.venv/bin/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Runs the notebooks again, and saves their outputs.
notebooks: .venv/installed
	PATH="$(CURDIR)/.venv/bin:$$PATH" TF_CPP_MIN_LOG_LEVEL=3 jupyter-execute --inplace notebooks/*.ipynb
