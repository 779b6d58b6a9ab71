# Needs only Python 3.11 or later. `make run ARGS="--port 8080"` passes flags on; so does `make test`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint lock

run: .venv/has-requirements
	$(BIN)/beatknn serve --demo $(ARGS)

test: .venv/has-requirements-dev
	@echo "Compiling the kernels, unless they are cached"
	$(BIN)/python -m beatknn_workers.kernels
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/has-requirements-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The locks hold for every platform, and name no index.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		pyproject.toml --extra dev -o requirements-dev.txt
	uv pip compile -q --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		pyproject.toml -c requirements-dev.txt -o requirements.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/has-%: %.txt pyproject.toml | $(BIN)/python
	@echo "Installing $< into .venv: once, in a minute or two"
	$(BIN)/python -m pip install -q --disable-pip-version-check --no-deps -r $< -e .
	@touch $@
