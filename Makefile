PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda13
PYTEST = $(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: example test test-all lint docs benchmark figures gpu gpu-kernels

example: $(VENV)/has-examples
	$(VENV)/bin/python examples/train.py

test: $(VENV)/has-test
	$(PYTEST) -m "not slow"

# This adds the examples, the simulations and the largest inputs.
test-all: $(VENV)/has-test
	$(PYTEST)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/has-docs
	$(VENV)/bin/mkdocs build

benchmark: $(VENV)/has-benchmark
	$(VENV)/bin/python tests/benchmarks/speed.py

figures: $(VENV)/has-benchmark
	$(VENV)/bin/python tests/benchmarks/accuracy.py
	$(VENV)/bin/python examples/plot_curves.py docs/curves.png

# The tests, one at a time, and then the benchmark. Both fail at once if JAX finds no GPU.
gpu: export JAX_PLATFORMS = cuda,cpu
gpu: export JAXAUC_OPTIMIZE = 1
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: $(VENV)/has-test $(VENV)/has-benchmark
	$(VENV)/bin/python -m pip install --quiet "jax[$(CUDA)]"
	$(VENV)/bin/python -m pytest; tests=$$?; $(VENV)/bin/python tests/benchmarks/speed.py && exit $$tests

# It needs a CUDA 13 toolkit but no GPU. The plugin gets an environment of its own.
gpu-kernels:
	$(MAKE) .venv-cuda/has-keras VENV=.venv-cuda
	.venv-cuda/bin/python -m pip install --quiet "jax[cuda13-local]"
	.venv-cuda/bin/python tests/benchmarks/gpu_kernels.py

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# Installs the package with one extra.
$(VENV)/has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
