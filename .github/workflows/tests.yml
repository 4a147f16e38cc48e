name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The linters, and all tests: also those of MPI, the emulated GPU and the viewer.
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  systems:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest, ubuntu-24.04-arm]
        compiler: [system, ziglang]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 150
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install --editable ".[examples,pytest,ziglang]"
      - name: Compile as a machine with no compiler of its own does
        if: matrix.compiler == 'ziglang'
        run: |
          python - >> "$GITHUB_ENV" <<'END'
          from pijit._support.platforms import PLATFORM
          from pijit.executor.backends.c import toolchain

          print("CC=" + PLATFORM.join_command(toolchain.find_compilers()[-1]))
          END
      - run: pijit doctor
      - run: python -m pytest -n auto --dist worksteal --portable
