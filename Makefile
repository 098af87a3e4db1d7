PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test contracts test-all lint docs notebooks bench accelerator

demo: $(VENV)/.core
	$(BIN)/seqjax demo

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow and not study'

# Every test but the studies, on whichever JAX the environment has or pip chooses. Those of JAX's
# transformations get two devices, so that a mesh really divides the data.
contracts: $(VENV)/.test
	$(PYTEST) -m 'not study $(ONLY)' --ignore tests/transformations
	JAX_NUM_CPU_DEVICES=2 $(PYTEST) -m 'not study $(ONLY)' tests/transformations

test-all: $(VENV)/.dev
	$(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs

notebooks: $(VENV)/.notebooks
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb
	$(BIN)/nbstripout --keep-output --keep-count --keep-id notebooks/*.ipynb

# It installs nothing. PARTS may name some of: contract, long, methods, speed.
accelerator:
	$(PYTHON) -m experiments.benchmarks.accelerator $(PARTS)

bench: $(VENV)/.bench
	$(BIN)/python -m experiments.benchmarks.kernel
	$(BIN)/python -m experiments.benchmarks.accuracy
	$(BIN)/python -m experiments.benchmarks.few_states
	$(BIN)/python -m experiments.benchmarks.compiling
	$(BIN)/python -m experiments.benchmarks.transitions
	$(BIN)/python -m experiments.benchmarks.fitted
	$(BIN)/python -m experiments.benchmarks.startup
	$(BIN)/python -m experiments.benchmarks.baum_welch
	$(BIN)/python -m experiments.benchmarks.methods
	$(BIN)/python -m experiments.benchmarks.graphs
	$(BIN)/python -m experiments.benchmarks.structures
	$(BIN)/python -m experiments.benchmarks.layer
	$(BIN)/python -m experiments.benchmarks.tagger
	$(BIN)/python -m experiments.benchmarks.estimator
	$(BIN)/python -m experiments.benchmarks.streams

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# The stem names an extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
