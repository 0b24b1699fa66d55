PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CHAOS = $(BIN)/chaos --no-version-check

# Tests start hundreds of Python processes, each of which would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-e2e test-slow test-wheel bench bench-startup lint

setup: $(VENV)/.installed

$(VENV)/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@

# The demo runs on this machine, so it goes without the clients for Google Cloud and Kubernetes.
.venv-demo/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv-demo
	sed -n '/^install_requires/,/^$$/s/^  *//p' setup.cfg | grep -v -e google-cloud -e kubernetes \
		> .venv-demo/requirements.txt
	.venv-demo/bin/pip install --quiet --no-compile --requirement .venv-demo/requirements.txt
	.venv-demo/bin/pip install --quiet --no-deps --editable .
	touch $@

demo: DRILL = cd build/demo && ../../.venv-demo/bin/chaos --no-version-check mltrain drill
demo: .venv-demo/.installed
	@rm -rf build/demo && mkdir -p build/demo
	@printf '\n=== A sound trainer: the drill passes ===\n\n'
	$(DRILL) -- chaosmltrain-demo --checkpoints out
	@printf '\n=== A trainer that forgets to load its optimizer: the drill fails ===\n\n'
	$(DRILL) --scenario kill --json broken.json \
		-- chaosmltrain-demo --checkpoints out --bug optimizer_state_lost; test $$? = 1
	@grep -q '"cause": "optimizer_state_lost"' build/demo/broken.json
	@printf '\nThe broken resume was caught. The paths above are in build/demo.\n'

test: setup
	$(BIN)/pytest -n 4 -m 'not slow'

test-e2e: setup
	$(BIN)/pytest -n 4 -m 'e2e and not slow'

test-slow: setup
	$(BIN)/pytest -n 2 -m slow

# The declared dependencies and nothing else. The tests put each build of the package in it, offline.
.venv-wheel/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv --clear .venv-wheel
	.venv-wheel/bin/pip install --quiet --no-compile --editable .
	.venv-wheel/bin/pip download --quiet --dest .venv-wheel/build-tools setuptools
	touch $@

test-wheel: setup .venv-wheel/.installed
	$(BIN)/pytest tests/tiers/installed

# Each file in mk/ adds its own benchmarks to this target.
bench: bench-startup

bench-startup: setup
	$(BIN)/python -m benchmarks.startup

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# Tiers that install more than the fast one.
-include mk/*.mk
