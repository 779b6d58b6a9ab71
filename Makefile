# Needs only Python 3.11 or later. `make run ARGS="--port 8080"` passes flags on; so does `make test`.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
LOWEST := .venv/lowest/$(SCRIPTS)

.PHONY: run kernels test test-bytecode lint lowest lowest-job lowest-tests lock

run: .venv/has-requirements
	$(BIN)/beatknn serve --demo $(ARGS)

kernels: .venv/has-requirements-dev
	@echo "Compiling the kernels, unless they are cached"
	$(BIN)/python -m beatknn_workers.kernels

test: kernels
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# Otherwise each of the tests' processes would compile the same modules at once.
test-bytecode: .venv/has-requirements-dev
	$(BIN)/pytest --collect-only -qq > /dev/null

lint: .venv/has-requirements-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Shows that the lower bounds in pyproject.toml are true.
lowest: lowest-job
	$(MAKE) lowest-tests

# As on one core, a spare worker starts after the first, and finds the kernels compiled.
lowest-job: .venv/has-requirements-dev
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install -q --python .venv/lowest --resolution lowest-direct -r pyproject.toml
	$(BIN)/uv pip install -q --python .venv/lowest --no-deps --reinstall-package beatknn .
	LOKY_MAX_CPU_COUNT=1 $(LOWEST)/python .ci/main_job.py

lowest-tests:
	$(BIN)/uv pip install -q --python .venv/lowest pytest pytest-timeout psutil
	$(LOWEST)/pytest -q --disable-warnings -k "not forty" \
		tests/services/jobs/test_broker.py tests/workers/test_celery.py tests/deploy/test_connections.py

# The locks hold for every platform, and name no index.
lock:
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		pyproject.toml --extra dev -o requirements-dev.txt
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		pyproject.toml -c requirements-dev.txt -o requirements.txt

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/has-requirements: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	@echo "Installing $< into .venv: once, in a minute or two"
	$(BIN)/python -m pip install -q --disable-pip-version-check --no-deps -r $< -e .
	@touch $@

# uv is one of these, and installs the rest in a fraction of pip's time.
.venv/has-requirements-dev: requirements-dev.txt pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -q --disable-pip-version-check --constraint $< uv
	$(BIN)/uv pip install -q --python .venv --no-deps -r $< -e .
	@touch $@
