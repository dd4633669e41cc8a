PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# The same for clippy and for maturin, so that neither makes the other build again.
export PYO3_PYTHON := $(BIN)/python
# Downloads and Python's checks go on while cargo builds. Cargo chooses its own number of jobs.
MAKEFLAGS += --jobs=4
unexport MAKEFLAGS MFLAGS
# uv does not compile what it installs, so Python must keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-rust test-api list-api test-python test-slow test-versions test-firefox test-azure test-deepspeed test-gpu wheel lint lint-rust lint-python lint-page develop browser s3-server bench

test: test-rust test-python test-api lint

lint: lint-python lint-page lint-rust

# These packages together get the features that maturin's build has, so the two share the library.
test-rust:
	cargo test --locked --workspace --exclude lastgood-benches --exclude lastgood-api-check

# Fails if a public Rust item of a release was removed or changed. `make -s list-api` prints the list for a new release.
test-api: API_LISTS := tests/release-*/api.txt
test-api list-api:
	RUSTDOC=$(CURDIR)/tests/api/rustdoc cargo rustdoc --locked --quiet -p lastgood --lib -- -Z unstable-options --output-format json
	cargo run --locked --quiet -p lastgood-api-check -- $(or $(CARGO_TARGET_DIR),target)/doc/lastgood.json $(API_LISTS)

# JAX's tests have processes of their own, since the others fork, which JAX's threads do not survive.
test-python: develop browser s3-server
	$(BIN)/pytest -q --numprocesses=2 --dist=loadfile -m "not slow" --ignore=python/tests/with_jax
	$(BIN)/pytest -q --numprocesses=2 -m "not slow" python/tests/with_jax
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml lastgood._native

test-slow: develop browser s3-server
	$(BIN)/pytest -q --numprocesses=2 -m slow --ignore=python/tests/with_jax
	$(BIN)/pytest -q --numprocesses=2 -m slow python/tests/with_jax
	cargo test --locked --release -p lastgood --test damage -- --ignored

# The kill tests, on the oldest releases of the frameworks. It downloads about 3 GB.
test-versions: develop .venv/oldest/installed
	PYTHONPATH=$(CURDIR)/python .venv/oldest/bin/python -m pytest -q --numprocesses=2 -m kills $(addprefix python/tests/, \
		test_resume.py test_ranks.py test_transformers.py test_lightning.py test_trainer_data.py test_stock_callbacks.py)

.venv/oldest/installed: requirements-oldest.txt | .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest/bin/python -r requirements-oldest.txt
	touch $@

# The viewer's tests in Debian's firefox-esr, with only a loopback network. A later Playwright cannot drive that Firefox.
test-firefox: develop
	command -v firefox-esr
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .venv/firefox playwright==1.60.0
	LASTGOOD_BROWSER=firefox PYTHONPATH=.venv/firefox unshare --map-root-user --net \
		sh -c 'ip link set lo up && $(BIN)/pytest -q python/tests/viewer'

test-azure: develop
	npm install --no-audit --no-fund --silent --prefix .venv/azure azurite@3.37.0
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .venv/azure/python azure-storage-blob==12.31.1
	PYTHONPATH=.venv/azure/python $(BIN)/pytest -q python/tests/test_azure.py

# DeepSpeed compiles a part of itself with g++ on first use.
test-deepspeed: develop
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .venv/deepspeed --no-deps --no-build-isolation deepspeed==0.20.4
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .venv/deepspeed einops hjson msgpack ninja py-cpuinfo pydantic
	export PATH=$(CURDIR)/.venv/deepspeed/bin:$$PATH PYTHONPATH=$(CURDIR)/.venv/deepspeed && \
		$(BIN)/python -c 'from deepspeed.comm.torch import build_shm_op; build_shm_op()' && \
		$(BIN)/pytest -q python/tests/test_deepspeed.py

# It needs only a wheel in dist/, so it can run on a machine without Rust. With no GPU, the same checks run on the CPU.
test-gpu: JAX := $(if $(shell command -v nvidia-smi),jax[cuda12],jax)
test-gpu:
	$(PYTHON) -m venv .venv/gpu
	.venv/gpu/bin/pip install --quiet --constraint requirements-dev.txt \
		torch '$(JAX)' grain optax transformers pytest pytest-timeout
	.venv/gpu/bin/pip install --quiet --force-reinstall --no-deps dist/lastgood-*.whl
	.venv/gpu/bin/python -c 'import torch; print(torch.cuda.device_count() or "WARNING: no", "GPUs were found")'
	.venv/gpu/bin/pytest -q -rs python/tests/on_gpu
	.venv/gpu/bin/python benches/peers --only training --folder .venv/gpu

# Zig links against an old glibc, so that the wheel runs on older systems than this one.
# The tests' shared fixtures and warning filter import lastgood, which .venv lacks until `make develop`.
wheel: .venv/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .venv/zig ziglang==0.17.1
	rm -f dist/lastgood-*.whl
	PATH=$(BIN):$$PATH PYTHONPATH=$(CURDIR)/.venv/zig \
		$(BIN)/maturin build --locked --release --strip --zig --compatibility manylinux_2_28 --out dist
	LASTGOOD_WHEELS=$(CURDIR)/dist $(BIN)/pytest -q --noconftest -o filterwarnings= python/tests/test_installed.py

lint-rust: .venv/installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python: .venv/installed
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

lint-page: tools/page/node_modules
	cd tools/page && npm run --silent check

# Builds the Python package, and installs it in .venv in editable form.
develop: .venv/installed
	VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --locked --quiet $(PROFILE)

.venv/installed: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt
	touch $@

tools/page/node_modules: tools/page/package-lock.json
	cd tools/page && npm ci --no-audit --no-fund
	touch $@

browser:
	@command -v chromium || command -v chromium-browser || { \
		echo "Installing Debian's chromium, which the viewer's tests need."; \
		sudo=$$(test "$$(id -u)" = 0 || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core; }

# SeaweedFS, a real S3 server, for the mirror's tests and benchmark.
s3-server: .venv/seaweedfs/bin/weed
.venv/seaweedfs/bin/weed: | .venv/installed
	@command -v micromamba || { echo "Install micromamba, which fetches the S3 server for the tests."; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/seaweedfs --override-channels -c conda-forge seaweedfs=4.18

# lastgood beside its peers. docs/performance.md names the other benchmarks.
bench: PROFILE := --release
bench: develop s3-server
	$(BIN)/pip install --quiet -r benches/peers/requirements.txt
	$(BIN)/python benches/peers
	@cargo bench -p lastgood-benches --locked --quiet --bench scan
