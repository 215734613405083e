PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# uv installs no bytecode, so each process would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python --constraint constraints.txt --editable

.PHONY: run test test-slow test-full smoke grpo lint docs install

run: install
	$(VENV)/bin/envrig run

test: install
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile

# Needs a C++ compiler, for the official ALFWorld engine.
test-slow: $(VENV)/.official
	$(VENV)/bin/pytest -m slow --numprocesses 3 --dist loadfile

# The slow tests at full size. It takes over an hour on two cores.
test-full: $(VENV)/.official
	$(VENV)/bin/pytest -m slow --full --numprocesses 3 --dist loadfile

# All three roles on a real model, which a running Ollama has under this name. It takes 40 minutes on two cores.
MODEL ?= smollm3
smoke: install
	$(VENV)/bin/python benchmarks/real_model.py $(MODEL) $(if $(KEEP),--keep $(KEEP))

# GRPO on a small real model, with wrappers and without. It takes half an hour of one core, and resumes.
DIR ?= ../envrig-grpo
grpo: install
	$(VENV)/bin/python benchmarks/grpo_model.py $(DIR)

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

docs: install
	$(VENV)/bin/python docs/reference/generate.py

install: $(VENV)/.installed

# PyTorch comes through pip, whose settings may name a build without CUDA.
$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "envrig needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --no-deps --constraint constraints.txt uv torch
	$(INSTALL) '.[dev]'
	touch $@

$(VENV)/.official: $(VENV)/.installed
	$(INSTALL) '.[alfworld]'
	touch $@
