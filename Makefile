# Each target sets up its own environment in .venv or under build.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-long test-blas test-firefox test-oldest-scipy test-sanitized test-windows test-arm64 test-tracer lint bench corpus function-page

demo: $(VENV)/has-examples
	$(BIN)/python examples/digits.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --dist worksteal

# With every case of the large tables, with more random programs and sizes, and with the C compiler's optimiser on for the largest kernels too.
test-long: $(VENV)/has-test
	PIJIT_TEST_LONG=1 PIJIT_TEST_PROGRAMS=12 $(BIN)/python -m pytest -n auto --dist worksteal --timeout 0

# Beside each of conda-forge's builds of NumPy's BLAS. It needs micromamba.
BLAS_pthreads := libopenblas=*=*pthreads*
BLAS_openmp := libopenblas=*=*openmp*
BLAS_mkl := libblas=*=*mkl
BLAS_ENVS ?= build/blas
test-blas: $(addprefix $(BLAS_ENVS)/,pthreads/has-pytest openmp/has-pytest mkl/has-pytest)
	set -e; for env in $(^D); do $$env/bin/python -m pytest tests/backends/test_products.py; done

# Each test file that uses SciPy, on the oldest release that pijit supports. It needs Python 3.11 to 3.13.
OLDEST_SCIPY := 1.14
SCIPY_ENV ?= build/oldest-scipy
SCIPY_TESTS ?= $(shell grep -rlE 'scipy|function_tables' tests --include='test_*.py')
test-oldest-scipy: $(SCIPY_ENV)/has-scipy
	$(SCIPY_ENV)/bin/python -m pytest -n auto --dist worksteal $(SCIPY_TESTS)

# With the lowest NumPy, bytecode and SciPy that pyproject.toml permits. It needs Python 3.11 or 3.12.
.PHONY: test-floors
FLOOR_ENV ?= build/floors
FLOOR_TESTS ?= tests/tracer tests/ops tests/gradients
test-floors: $(FLOOR_ENV)/has-floors
	$(FLOOR_ENV)/bin/python -m pytest -n auto --dist worksteal $(FLOOR_TESTS)

$(FLOOR_ENV)/has-floors: pyproject.toml
	$(PYTHON) -m venv $(@D)
	grep -oE '"(numpy|bytecode|scipy)>=[^"]*' $< | sed -E 's/"//; s/>=/==/' >$(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[examples,pytest]" --constraint $(@D)/floors.txt
	touch $@

# The viewer's tests in an installed Firefox. Later releases of Playwright need commands that it lacks.
FIREFOX_ENV ?= build/firefox
test-firefox: $(FIREFOX_ENV)/has-playwright
	PIJIT_TEST_BROWSER=firefox $(FIREFOX_ENV)/bin/python -m pytest tests/system/test_viewer.py

# With the generated C under AddressSanitizer. It needs GCC on Linux.
test-sanitized: $(VENV)/has-test
	CC='env -u LD_PRELOAD gcc -fsanitize=address' LD_PRELOAD=$$(gcc -print-file-name=libasan.so):libstdc++.so.6 \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		$(BIN)/python -m pytest -n auto --dist worksteal

# Under Wine and under QEMU. They need Debian or Ubuntu on x86-64, and micromamba.
EMULATED_TESTS ?= tests
EMULATED := -m pytest -n auto --dist worksteal --timeout 3000 --portable $(EMULATED_TESTS)
test-windows:
	PYTHON=$(PYTHON) tests/emulators/windows $(EMULATED)

test-arm64:
	PYTHON=$(PYTHON) tests/emulators/arm64 $(EMULATED)

# A quick check of another Python's bytecode, so compiling C is left out.
test-tracer: $(VENV)/has-pytest
	$(BIN)/python -m pytest -n auto --dist worksteal -k 'not ([c] or [c- or -c])' \
		$(patsubst %,tests/tracer/test_%.py,tracer guards loops breaks host_calls effects wrapper explain) \
		tests/fuzz/test_random_breaks.py

# mypy and import-linter cannot follow the package-dir mapping, so they get a tree of links.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typecheck && mkdir -p build/typecheck
	cp -Rs $(CURDIR)/pijit build/typecheck/
	cp -Rs $(CURDIR)/tracer $(CURDIR)/executor build/typecheck/pijit/
	cd build/typecheck && $(abspath $(BIN))/mypy --config-file $(CURDIR)/pyproject.toml -p pijit
	cd build/typecheck && $(abspath $(BIN))/lint-imports --no-logo --config $(CURDIR)/pyproject.toml

bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/yardstick/run.py --systems pijit,numpy,jax,numba
	$(BIN)/python benchmarks/overheads.py

# Third-party code under pijit. For example: make corpus ARGS='--all --json figures.json'
CORPUS_ENV ?= build/corpus
corpus: $(CORPUS_ENV)/has-corpus
	$(CORPUS_ENV)/bin/python benchmarks/corpus/run.py $(ARGS)

function-page: $(VENV)/has-test
	PYTHONPATH=tests/support $(BIN)/python tests/ops/function_page.py

$(BLAS_ENVS)/%/has-pytest: pyproject.toml
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge \
		python=3.11 numpy pip '$(BLAS_$*)'
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[pytest]"
	touch $@

$(SCIPY_ENV)/has-scipy: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[examples,pytest]" 'scipy==$(OLDEST_SCIPY).*'
	touch $@

$(FIREFOX_ENV)/has-playwright: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[pytest]" 'playwright==1.58.*'
	touch $@

$(CORPUS_ENV)/has-corpus: pyproject.toml benchmarks/corpus/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-deps --requirement benchmarks/corpus/requirements.txt
	$(@D)/bin/python -m pip install --quiet --editable .
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
