PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest -n auto --dist loadgroup

.PHONY: demo test test-oldest lint docs

demo: .venv/.runtime
	$(BIN)/regretless compare bernoulli:arms=10 epsilon-greedy ucb1 thompson --plot demo.png

test: .venv/.dev
	$(BIN)/$(PYTEST)

test-oldest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-oldest --resolution lowest-direct --editable ".[test]"
	.venv-oldest/bin/$(PYTEST)

lint: .venv/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/eslint .

docs: .venv/.dev
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.runtime

node_modules/.installed: package.json
	npm install --no-package-lock --no-audit --no-fund --loglevel=error
	touch $@
