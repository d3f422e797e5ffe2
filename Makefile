# Every target sets up what it needs, given Rust, C and C++ compilers and Python 3.10 or newer.
# Linting and formatting also need npm.

PYTHON ?= python3
VENV   ?= .venv
BIN    := $(abspath $(VENV))/bin
UV     := $(BIN)/uv pip install --quiet --python $(BIN)/python
NODE_BIN := $(abspath $(VENV))/node_modules/.bin

PROFILE ?= release
FUZZ_SECONDS ?= 45
# Many tests wait for a job, so three at a time keep two cores busy.
IN_PARALLEL := --numprocesses 3 --dist loadfile

export PYO3_PYTHON := $(BIN)/python

.PHONY: test test-quick lint format venv test-rust test-python test-gpu demo bench soak fuzz clean
.PHONY: dist test-packages test-matrix test-msprobe test-deepspeed

test: lint test-rust test-python

test-quick: PROFILE := dev
test-quick: venv
	$(BIN)/pytest $(IN_PARALLEL) -m quick

lint: $(VENV)/dev.installed $(NODE_BIN)/tsc
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features --locked -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	cd tools && $(NODE_BIN)/biome check --error-on-warnings && $(NODE_BIN)/tsc

format: $(VENV)/dev.installed $(NODE_BIN)/tsc
	cargo fmt --all
	cargo fmt --manifest-path fuzz/Cargo.toml
	$(BIN)/ruff check --fix --quiet
	$(BIN)/ruff format
	cd tools && $(NODE_BIN)/biome format --write

test-rust: $(VENV)/dev.installed
	cargo test --workspace --all-features --locked
	dir=$$(mktemp -d) && cargo run --example train --all-features --locked $$dir | grep '"outcome": "done"' && rm -r $$dir

# Unoptimised, since a release build takes longer than it would save. It also checks for overflow.
test-python: PROFILE := dev
test-python: venv
	$(BIN)/pytest $(IN_PARALLEL)

test-gpu: venv
	$(BIN)/pytest -m gpu

# msprobe does not start on the newest torch, so it gets an environment of its own.
test-msprobe: venv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-msprobe
	$(BIN)/uv pip install --quiet --python .venv-msprobe "mindstudio-probe==26.2.*" "torch==2.10.*"
	MSPROBE=$(abspath .venv-msprobe)/bin/msprobe $(BIN)/pytest -m msprobe

# DeepSpeed's CPU path does not run on the newest torch either. Its jobs use this checkout's package.
DEEPSPEED_VENV ?= .venv-deepspeed
test-deepspeed: venv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(DEEPSPEED_VENV)
	$(BIN)/uv pip install --quiet --python $(DEEPSPEED_VENV) "deepspeed==0.20.*" "torch==2.11.*" accelerate setuptools transformers
	DEEPSPEED_PYTHON=$(abspath $(DEEPSPEED_VENV))/bin/python $(BIN)/pytest -m deepspeed

demo: $(VENV)/demo.installed extension
	$(BIN)/dyn-prof demo

# The stall is also measured on a torch whose profiler cannot stop by itself in the background.
OLDER_TORCH := $(if $(filter stall,$(or $(ONLY),stall)),$(VENV)/torch-2.11)
# Summaries are measured against those of the first release, which is built from git's history.
export FIRST_RELEASE := target/release-959e018/target/release/dyn-prof
bench: venv $(OLDER_TORCH) $(if $(filter summary,$(or $(ONLY),summary)),$(FIRST_RELEASE))
	cargo bench --bench idle_step --locked
	cargo bench --package dyn_prof_transport --bench loopback --locked
	$(BIN)/python benches/run.py $(ONLY)
	$(if $(OLDER_TORCH),PYTHONPATH=$(abspath $(OLDER_TORCH)) $(BIN)/python benches/run.py stall)

soak: venv
	SOAK=full $(BIN)/pytest --capture=no tests/reliability/test_soak.py tests/reliability/test_harm_matrix.py tests/dump/test_operators_unchanged.py tests/recorder/test_recorder.py

# FUZZ_TARGETS chooses among fuzz/fuzz_targets.
fuzz:
	fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# Zig links against an old glibc, so the wheel installs on any Linux that torch does.
dist: $(VENV)/dist.installed
	rm -rf dist
	$(BIN)/python scripts/third_party_licenses.py > LICENSE-THIRD-PARTY
	PATH="$(BIN):$$PATH" maturin build --release --locked --zig --compatibility manylinux2014 --out dist
	PATH="$(BIN):$$PATH" maturin sdist --out dist

test-packages: dist
	scripts/check-packages

# The Python tests against the wheel, on the oldest and the newest versions that are supported.
OLDEST_PYTHON ?= 3.10
NEWEST_PYTHON ?= 3.15
test-matrix: dist
	$(call test-with,oldest,$(OLDEST_PYTHON),"torch==2.4.*" "transformers<4.50")
	$(call test-with,newest,$(NEWEST_PYTHON),--upgrade-package torch)

define test-with
	$(BIN)/uv venv --quiet --clear --python $(2) .venv-$(1)
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-$(1) --group dev dist/*.whl $(3)
	.venv-$(1)/bin/pytest $(IN_PARALLEL)
endef

# The environment, with the package built from this checkout.
venv: $(VENV)/dev.installed extension

.PHONY: extension
extension: $(VENV)/demo.installed
	VIRTUAL_ENV=$(abspath $(VENV)) PATH="$(BIN):$$PATH" maturin develop --profile $(PROFILE) --locked --uv --quiet

$(VENV)/%.installed: pyproject.toml | $(BIN)/uv
	$(UV) --compile-bytecode --group $*
	@touch $@

$(NODE_BIN)/tsc: | $(BIN)/uv
	npm install --prefix $(VENV) --no-save --no-audit --no-fund --silent typescript@7.1.2 @biomejs/biome@2.6.12

$(VENV)/torch-%: | $(BIN)/uv
	$(UV) --target $@.partial "torch==$*.*"
	mv $@.partial $@

target/release-%/target/release/dyn-prof:
	mkdir -p target/release-$*
	git archive $* | tar -x -C target/release-$*
	cd target/release-$* && cargo build --release --locked --package dyn_prof_tools

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

clean:
	rm -rf $(VENV) target fuzz/target dist LICENSE-THIRD-PARTY run python/dyn_prof/*.so
