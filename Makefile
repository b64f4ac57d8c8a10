PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
NVCC := $(VENV)/.nvcc

.PHONY: demo test sweep lint bench bench-gpu clean

demo: $(READY)
	$(BIN)/python -m bench.demo build/demo

test: $(NVCC)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

sweep: $(NVCC)
	$(BIN)/pip install --quiet --editable ".[exports,references]"
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup -m sweep

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Without their dependencies, the peers bring no telemetry.
bench: $(READY)
	$(BIN)/pip install --quiet --no-deps mnn ncnn openvino pnnx
	$(BIN)/pip install --quiet --editable ".[exports]"
	$(BIN)/python -m bench.compare
	$(BIN)/python -m bench.ablation
	$(BIN)/python -m bench.tuning
	$(BIN)/python -m bench.tasks
	$(BIN)/python -m bench.few_bits
	$(BIN)/python -m bench.data_sets
	$(BIN)/python -m bench.training
	$(BIN)/python -m bench.language_model speed

# STANDIN=1 runs it through with no GPU, at small sizes. OPTIONS=--help lists the rest.
bench-gpu: $(NVCC)
	$(BIN)/pip install --quiet --editable ".[exports]"
	$(BIN)/python -m bench.gpu $(if $(STANDIN),--standin --minutes 30) $(OPTIONS)

clean:
	rm -rf build

$(NVCC): $(READY)
	command -v nvcc || $(BIN)/pip install --quiet --editable ".[cuda]"
	touch $@

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
