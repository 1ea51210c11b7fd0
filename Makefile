PYTHON ?= python3
VENV ?= .venv

.PHONY: example test lint benchmark figures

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

figures: $(VENV)/has-benchmark
	$(VENV)/bin/python tests/benchmarks/accuracy.py
	$(VENV)/bin/python examples/plot_curves.py docs/curves.png

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# Installs the package with one extra.
$(VENV)/has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
