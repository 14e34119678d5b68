PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs wheel install

demo: install
	$(BIN)/unfoldr demo -o demo

test: lint docs
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

wheel: install
	PYTHON=$(BIN)/python .ci/wheel

install: .venv/installed

# src/ is byte-compiled here, since with PYTHONDONTWRITEBYTECODE every start would compile it again.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q src
	touch $@
