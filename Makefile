PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-slow lint bench docs lock

install: $(INSTALLED)

demo: $(INSTALLED)
	@$(BIN)/python -m care_eval.cli.demo_command --cores $(CORES)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/snakemake --dry-run --quiet rules

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)

docs: $(INSTALLED)
	$(BIN)/snakemake --cores 1 --quiet all -- figures/demo/workflow.pdf
	$(BIN)/python docs/generate.py

# Pins what .venv holds. The torch pin drops its build tag, so that each machine takes its own build.
lock:
	$(BIN)/pip freeze --exclude-editable | grep -Eiv '^(nvidia-|cuda-|triton)' | sed 's/+[a-z0-9]*$$//' > envs/requirements.txt

# pip would compile on one core, and leave out the sources, which every job imports.
$(INSTALLED): envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement envs/requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib src || true
	touch $@
