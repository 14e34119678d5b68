PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel install

demo: install
	$(BIN)/unfoldr demo -o demo

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: install
	PYTHON=$(BIN)/python .ci/wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
