PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/python runs/poisson_nd.py --dim 5

test: .venv/installed
	$(BIN)/python -m pytest

# mypy finds dxext.problems only in the built layout, so check that.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -r dxext build/typed/dxext && cp -r problems build/typed/dxext/problems
	MYPYPATH=build/typed:runs $(BIN)/mypy build/typed/dxext runs benchmarks

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
