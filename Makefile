VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
CUDA ?= cuda13
PYTEST = -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: example test test-slow test-all lint docs benchmark figures gpu gpu-kernels

example: .venv/has-examples
	.venv/bin/python examples/train.py

test: .venv/has-test
	.venv/bin/python $(PYTEST) -m "not slow"

# The examples, the simulations and the largest inputs.
test-slow: .venv/has-test
	.venv/bin/python $(PYTEST) -m slow

test-all: test test-slow

lint: .venv/has-test .venv/has-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/has-docs
	.venv/bin/properdocs build

benchmark: .venv-benchmark/has-benchmark
	.venv-benchmark/bin/python tests/benchmarks/speed.py

figures: .venv-benchmark/has-benchmark
	.venv-benchmark/bin/python tests/benchmarks/accuracy.py
	.venv-benchmark/bin/python examples/plot_curves.py docs/curves.png

# The tests, one at a time, and then the benchmark. Both fail at once if JAX finds no GPU.
gpu: export JAX_PLATFORMS = cuda,cpu
gpu: export JAXAUC_OPTIMIZE = 1
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: .venv-gpu/has-test,benchmark
	.venv-gpu/bin/python -m pip install --quiet "jax[$(CUDA)]"
	.venv-gpu/bin/python -m pytest; tests=$$?; .venv-gpu/bin/python tests/benchmarks/speed.py && exit $$tests

# It needs a CUDA 13 toolkit but no GPU.
gpu-kernels: .venv-cuda/has-keras
	.venv-cuda/bin/python -m pip install --quiet "jax[cuda13-local]"
	.venv-cuda/bin/python tests/benchmarks/gpu_kernels.py

# Each folder above is a virtual environment of its own, so that no target changes the versions that
# another one runs on. It is made again when `.python-version` changes.
.PRECIOUS: %/pyvenv.cfg
%/pyvenv.cfg: .python-version
	@$(PYTHON) -c "" 2>/dev/null || { echo "jaxauc's make targets need Python $(VERSION), and '$(PYTHON)' \
	does not run. Install it, as with 'uv python install $(VERSION)' or 'pyenv install $(VERSION)', \
	or give its path: make PYTHON=/path/to/python$(VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv --clear $*

# The file ENVIRONMENT/has-EXTRAS records that the package is installed there with those extras.
.SECONDEXPANSION:
has-%: pyproject.toml $$(@D)/pyvenv.cfg
	$(@D)/bin/python -m pip install --quiet --editable ".[$(*F)]"
	touch $@
