PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal
OUT ?= runs/experiments
EXPERIMENTS := $(filter-out __init__ common mnist,$(basename $(notdir $(wildcard experiments/*.py))))

.PHONY: demo test test-slow test-all lint bench gpu-check experiments requirements

demo: $(VENV)/.installed
	$(BIN)/softmax-jax gradcheck
	$(BIN)/softmax-jax sweep --lr 1e-4:1:9 --batch-size 8,32,128,512 --epochs 100 --metric loss --seeds 3

test: $(VENV)/.installed
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed
	$(PYTEST) -m slow

# In one run, the slow tests find the programs of the quick ones without tracing them again.
test-all: $(VENV)/.installed
	$(PYTEST)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench ONLY="mnist l1_path"
bench: $(VENV)/.installed
	$(BIN)/pip install -q -c requirements.txt -e ".[bench]"
	$(BIN)/python -m experiments.benchmarks $(ONLY)

# It installs nothing: it takes the venv's Python if there is one, and otherwise the system's.
gpu-check:
	PATH="$(abspath $(BIN)):$$PATH" $(PYTHON) -m experiments.gpu_check --out "$(OUT)"

experiments: $(VENV)/.installed
	$(BIN)/python -m experiments.mnist $(if $(SOFTMAX_JAX_TEST_DATA),"$(SOFTMAX_JAX_TEST_DATA)/mnist") --out $(OUT)
	for name in $(EXPERIMENTS); do $(BIN)/python -m experiments.$$name --out $(OUT) || exit; done

requirements: $(VENV)/.installed
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.txt

$(VENV)/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@
