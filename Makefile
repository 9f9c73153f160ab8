PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run install test lint bench

run: .venv/server.stamp
	$(BIN)/sparring serve

install: .venv/all.stamp

# One thread for each worker: torch's threads spin while they wait, which starves the other worker.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The root is the package, so mypy must be shown it under the package's name.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && ln -s "$(CURDIR)" "$$links/sparring" && \
		cd "$$links" && "$(CURDIR)/$(BIN)/mypy" --config-file sparring/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" -p sparring
	$(BIN)/lint-imports --no-cache

bench: .venv/server.stamp
	$(BIN)/python benchmarks/grading.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/server.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/all.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[train,dev]'
	touch $@ .venv/server.stamp
