name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: Lint, types and tests (Python ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  smoke:
    name: Smoke (${{ matrix.binary.name }} ${{ matrix.binary.version }})
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        binary:
          - { name: terraform, version: "1.5.7" }
          - { name: terraform, version: "1.9.8" }
          - { name: terraform, version: "1.15.5" }
          - { name: tofu, version: "1.9.1" }
          - { name: tofu, version: "1.11.5" }
    env:
      KL_IAC_BIN: ${{ matrix.binary.name }}
      KL_IAC_VERSION: ${{ matrix.binary.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make .venv/.ready
      - run: .venv/bin/kl iac install "$KL_IAC_BIN" "$KL_IAC_VERSION"
      - run: make demo
      - run: .venv/bin/pytest -k "$KL_IAC_BIN-$KL_IAC_VERSION"
