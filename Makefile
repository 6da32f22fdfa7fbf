# Each target does its own set-up: it needs only Python 3.11 or later, and make.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint gpu

run: .venv/installed
	$(BIN)/python -m palix.fit recipes/stage1.yaml

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests and times the GPU path. FLICKR8K is that data set's folder.
gpu: .venv/installed-dev
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'There is no GPU.')"
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python benchmarks/speed.py "$(FLICKR8K)"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/installed
