PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# The same for clippy and for maturin, so that neither makes the other build again.
export PYO3_PYTHON := $(BIN)/python

.PHONY: test lint develop bench

test: lint
	cargo test --locked
	$(BIN)/pytest -q

lint: develop
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml lastgood._native

# Builds the Python package, and installs it in .venv in editable form.
develop: .venv/installed
	VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --locked --quiet $(PROFILE)

.venv/installed: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

# lastgood beside its peers. docs/performance.md names the other benchmarks.
bench: PROFILE := --release
bench: develop
	$(BIN)/pip install --quiet -r benches/peers/requirements.txt
	$(BIN)/python benches/peers
	@cargo bench --locked --quiet --bench scan
