PYTHON ?= python3
BIN := .venv/bin
DEMO_BIN := .venv-demo/bin
DEMO_INSTALL := $(DEMO_BIN)/python -m pip install --disable-pip-version-check --no-compile --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal --durations 25
export CHECKPOINT_DISABLE := 1
# Without cached bytecode, every test process compiles kl and the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: tools test test-all test-fast lint demo demo-ui bench reference

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: .venv/.ready
	$(BIN)/python -m tests.support.tools

test: lint tools
	$(PYTEST) -m 'not exhaustive'

test-all: lint tools
	rm -rf .coverage-data
	COVERAGE_PROCESS_START=$(CURDIR)/pyproject.toml COVERAGE_ROOT=$(CURDIR) $(PYTEST)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

test-fast: .venv/.ready
	$(BIN)/pytest --quiet --numprocesses 2 -m 'not slow and not exhaustive' --ignore tests/e2e --ignore tests/release --ignore tests/server

# The demos have an environment of their own, without the development tools.
.venv-demo/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	$(DEMO_INSTALL) .
	touch $@

# The toolchain extra downloads Terraform and OpenTofu, so it is needed only on a machine that has neither.
demo: .venv-demo/.ready
	@$(DEMO_BIN)/kl iac which > /dev/null 2>&1 || $(DEMO_INSTALL) '.[toolchain]'
	$(DEMO_BIN)/python examples/quickstart/demo.py

demo-ui: .venv-demo/.ready
	$(DEMO_INSTALL) '.[toolchain]'
	$(DEMO_BIN)/python -m examples.console.demo

bench: .venv/.ready
	$(BIN)/python -m benchmarks $(ONLY)

reference: .venv/.ready
	$(BIN)/python -m tests.support.reference
