PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
EXTRAS := dev,cluster,sparse,onnxscript,onnxsim,onnxslim,pytensor,fx,jax,egglog,pdll,experiments

.PHONY: demo test lint experiments experiments-quick experiments-heavy paper clean

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[$(EXTRAS)]"
	touch $@ $(VENV)/.base

demo: $(VENV)/.base
	$(BIN)/mine-rules elementwise --size 2 --jobs 2 --out build/demo/elementwise.rules
	$(BIN)/rulewright simplify 'relu(exp(x)) * 1 + log(exp(y)) - 0' --rules build/demo/elementwise.rules --explain

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# YARDSTICKS is a folder of other tools' published rules; see docs/results.md.
BENCHMARKS = $(BIN)/python -m experiments $(if $(YARDSTICKS),--yardsticks $(YARDSTICKS))

experiments: $(VENV)/.dev
	$(BENCHMARKS)
	$(BIN)/python -m experiments.report

experiments-heavy: $(VENV)/.dev
	$(BENCHMARKS) --heavy
	$(BIN)/python -m experiments.report

experiments-quick: $(VENV)/.dev
	$(BENCHMARKS) --quick

paper: $(VENV)/.dev
	$(BIN)/python -m experiments.report --paper

clean:
	rm -rf $(VENV) build dist
