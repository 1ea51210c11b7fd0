PYTHON ?= python3
VENV ?= .venv

.PHONY: example test lint benchmark

example: $(VENV)/has-examples
	$(VENV)/bin/python examples/train.py

test: $(VENV)/has-test
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/has-test $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

benchmark: $(VENV)/has-benchmark
	$(VENV)/bin/python tests/benchmarks/speed.py

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# Installs the package with one extra.
$(VENV)/has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
