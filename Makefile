# Everything installs into .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
# Many tests wait on a server or a child, so it takes two workers to keep a core busy.
WORKERS ?= 4
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench accuracy clean

demo: .venv/demo-ready
	@$(BIN)/labwarden demo

test: .venv/dev-ready .venv/roc-validator/ready
	@sh scripts/install-test-programs.sh
	@$(BIN)/python -m compileall -q src  # the tests' processes may not write bytecode
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ACCURACY := $(patsubst %,benchmarks/%.py,locate_accuracy locate_corpus locate_statistics planner)
bench: SCRIPTS := $(filter-out $(ACCURACY) benchmarks/_%,$(sort $(wildcard benchmarks/*.py)))
accuracy: SCRIPTS := $(ACCURACY)
bench accuracy: .venv/dev-ready
	@for script in $(SCRIPTS); do echo "== $$script"; $(BIN)/python $$script || exit 1; done

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "labwarden needs Python 3.11 or newer. Try: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing labwarden and LAMMPS into .venv. This takes a minute or two, once."
	@$(INSTALL) --editable '.[science]'
	@touch $@

.venv/dev-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/demo-ready

# It pins an older Rich than ours, so it gets an environment of its own.
.venv/roc-validator/ready: | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet roc-validator==0.13.0
	@touch $@

clean:
	rm -rf .venv build dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis
