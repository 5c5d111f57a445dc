PYTHON ?= python3
BIN := .venv/bin
export CHECKPOINT_DISABLE := 1

.PHONY: test test-fast lint demo demo-ui bench reference

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m tests.support.tools
	rm -rf .coverage-data
	COVERAGE_PROCESS_START=$(CURDIR)/pyproject.toml COVERAGE_ROOT=$(CURDIR) \
		$(BIN)/pytest --numprocesses 3 --dist worksteal --durations 25
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

test-fast: .venv/.ready
	$(BIN)/pytest --quiet --numprocesses 2 -m 'not slow' --ignore tests/e2e --ignore tests/release --ignore tests/server

demo: .venv/.ready
	$(BIN)/python examples/quickstart/demo.py

demo-ui: .venv/.ready
	$(BIN)/python -m examples.console.demo

bench: .venv/.ready
	$(BIN)/python -m benchmarks $(ONLY)

reference: .venv/.ready
	$(BIN)/python -m tests.support.reference
