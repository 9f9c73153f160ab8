PYTHON ?= python3
BIN := .venv/bin
PACK := .venv/packs/toolz
# Most installed modules are never imported, and compiling them all takes minutes.
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# So the first import must keep what it compiles. Many Python images forbid that, which triples start-up.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test test-slow installs gpu-check vllm-check lint bench bench-repair bench-history

run: .venv/server.stamp $(PACK)/tasks.jsonl
	SPARRING_TASKS=$${SPARRING_TASKS:-builtin$$(test -f $(PACK)/tasks.jsonl && echo ,$(PACK))} $(BIN)/sparring serve

# Repair's first tasks. The wheel of toolz ships its tests. If mining fails, the other games still run.
$(PACK)/tasks.jsonl: | .venv/server.stamp
	$(PIP) --no-deps --upgrade --target .venv/toolz toolz==1.2.0
	-$(BIN)/sparring mine .venv/toolz -o $(PACK) --limit 150

install: .venv/all.stamp

# One thread for each worker. Where a test asks for more, they must not spin and starve the other.
test: install
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: install
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

installs: install
	$(PIP) --editable '.[ray]'
	$(BIN)/pytest -m installs -rP tests/installs/test_fresh.py tests/installs/test_outside.py \
		tests/installs/test_mini_swe_agent.py
	unshare -rn $(BIN)/pytest -m installs tests/installs/test_ray.py

# It installs and downloads nothing. Without .venv, it uses the packages that PYTHON has.
gpu-check:
	HF_HUB_OFFLINE=1 CUDA_VISIBLE_DEVICES=$${CUDA_VISIBLE_DEVICES:-0} \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -P -m pytest -m gpu -rsP --show-capture=stdout tests/gpu

# VLLM_PYTHON is an interpreter that has vLLM, where .venv does not.
vllm-check:
	HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 CUDA_VISIBLE_DEVICES=$${CUDA_VISIBLE_DEVICES:-0} \
		$(or $(VLLM_PYTHON),$(wildcard $(BIN)/python),$(PYTHON)) -P -m pytest -m vllm -rsP --show-capture=stdout tests/gpu

# The root is the package, so mypy must be shown it under the package's name.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && ln -s "$(CURDIR)" "$$links/sparring" && \
		cd "$$links" && "$(CURDIR)/$(BIN)/mypy" --config-file sparring/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" -p sparring
	$(BIN)/lint-imports --no-cache

# MBPP=FILE grades those functions too. The load runs whether or not grading met its targets.
bench: .venv/peers
	PYTHONPATH=.venv/peers $(BIN)/python benchmarks/grading.py $(MBPP); status=$$?; \
		$(BIN)/python benchmarks/games.py && $(BIN)/python benchmarks/replies.py && \
		PYTHONPATH=.venv/peers $(BIN)/python benchmarks/load.py connections loops soak loading && exit $$status

# CLONES is a folder that holds clones of the repositories.
bench-repair: .venv/server.stamp
	$(BIN)/python benchmarks/repair_mining.py $(CLONES) .venv/repair
	$(BIN)/python benchmarks/repair_grading.py $(CLONES) .venv/repair

bench-history: .venv/server.stamp
	$(BIN)/python benchmarks/history_mining.py $(CLONES) .venv/history; status=$$?; \
		$(BIN)/python benchmarks/history_grading.py .venv/history/* && exit $$status

# Only their graders are used, so none of their dependencies is wanted.
.venv/peers: | .venv/server.stamp
	$(PIP) --no-deps --target $@ evalplus==0.3.1 human-eval==1.0.3 psutil

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/server.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/all.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[train,dev]'
	touch $@ .venv/server.stamp
