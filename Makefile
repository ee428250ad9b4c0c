PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
EXTRAS := dev,cluster,sparse,onnxscript,onnxsim,onnxslim,pytensor,fx,jax,egglog,pdll,experiments

.PHONY: demo check test test-all lint experiments experiments-quick experiments-heavy paper clean

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/.tools: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[dev,sparse]" pandas
	touch $@ $(VENV)/.base

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[$(EXTRAS)]"
	touch $@ $(VENV)/.base $(VENV)/.tools

demo: $(VENV)/.base
	$(BIN)/mine-rules elementwise --size 2 --jobs 2 --out build/demo/elementwise.rules
	$(BIN)/rulewright simplify 'relu(exp(x)) * 1 + log(exp(y)) - 0' --rules build/demo/elementwise.rules --explain

# Many tests start a command, which without bytecode would compile the package each time.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --dist worksteal
# The tests that are quick and need no engine: reading rules, proving them, rewriting, and compiling NumPy code.
CORE := tests/syntax/test_parsing.py tests/rules/test_ids_and_locks.py tests/verify/test_verify.py \
	tests/rewrite/test_matching.py tests/rewrite/test_control.py tests/compile/test_rewriting.py \
	tests/compile/test_generated_code.py tests/compile/test_effects.py tests/compile/test_branches.py \
	tests/autodiff/test_rules.py tests/miner/test_spec.py tests/test_imports.py

check: lint
	$(PYTEST) $(CORE)

test: $(VENV)/.dev
	$(PYTEST)

# The same, with every shipped rule where `test` takes a sample.
test-all: $(VENV)/.dev
	RULEWRIGHT_TEST_ALL=1 $(PYTEST)

lint: $(VENV)/.tools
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
