PYTHON ?= python3
VENV ?= .venv
COMPAT := .venv-compat
BIN := $(VENV)/bin

.PHONY: run test test-slow test-compat bench gpu-check

run: $(VENV)/.installed
	$(BIN)/python -m babylm.train masking=amlm objective=gpt_bert

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2 babylm
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow

test-compat: $(VENV)/.installed-dev $(COMPAT)/.installed
	BABYLM_COMPAT_PYTHON=$(abspath $(COMPAT))/bin/python $(BIN)/pytest -q tests/compat tests/tokenization/test_tokenizer.py -k "not installed"

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

# A GPU machine may have no network, so this installs nothing.
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(shell command -v python) $(PYTHON)) -m benchmarks.gpu_check \
		$(if $(CORPUS),"$(CORPUS)") $(if $(EVAL_DATA),"$(EVAL_DATA)") $(SETTINGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ $(VENV)/.installed

# The transformers of the official scorer, with neither babylm nor morfessor.
$(COMPAT)/.installed: constraints.txt
	$(PYTHON) -m venv $(COMPAT)
	$(COMPAT)/bin/pip install -q -c constraints.txt torch transformers==4.51.3 accelerate
	touch $@
