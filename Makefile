PYTHON ?= python3
SEED ?= 1
FAULTS ?= 100
WITH ?= --cks --vpc --upgrade --restore
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The tests of a module share a control plane, so they go to one worker.
BY_MODULE := --numprocesses 4 --dist loadfile --no-loadscope-reorder

# Tests start hundreds of processes, each of which would otherwise compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test-fast test lint test-e2e test-root test-node test-peers test-cloudstack chaos bench docs stubs format constraints clean

demo: $(INSTALLED)
	$(BIN)/elbowroom demo

test-fast: $(INSTALLED)
	$(BIN)/pytest --tier fast --numprocesses auto --maxprocesses 4 --dist worksteal

test: lint
	$(BIN)/pytest --tier fast --tier api $(BY_MODULE)

test-e2e: $(INSTALLED)
	$(BIN)/pytest --tier e2e $(BY_MODULE)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One worker for each of the five long tests, so that none waits for another.
test-root: $(INSTALLED)
	tests/lab/install-packages
	$(BIN)/python -m compileall -q src tests
	$(BIN)/pytest --tier root -m root --numprocesses 5 --dist loadgroup --no-loadscope-reorder

test-node: $(INSTALLED)
	tests/lab/install-packages
	$(BIN)/pytest --tier node -m node --capture=no

test-peers: $(INSTALLED)
	tests/lab/install-packages
	$(BIN)/pytest -m peer -rs

test-cloudstack: $(INSTALLED)
	$(BIN)/pytest tests/cloudstack/contract --real-cloudstack

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos --seed $(SEED) --faults $(FAULTS) $(WITH)

docs: $(INSTALLED)
	$(BIN)/python -m tools.reference
	charts/refresh

stubs: $(INSTALLED)
	$(BIN)/python -m tools.stubs

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ROWS)

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf $(VENV) .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
