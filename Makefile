# `make run` and `make test` need only Python 3.11 or later: they set up a virtual environment first.

PYTHON ?= python3
VENV ?= .venv
# The release of torch to install. harness/install_torch.py picks its build, or the nearest release with a wheel.
TORCH_VERSION := 2.13.0
# pip's arguments for torch, in place of that choice: make run TORCH='torch --index-url URL'
TORCH ?=
# The same for `make test-floor`. PyPI's build brings gigabytes of CUDA with it.
FLOOR_TORCH ?= torch==2.11.0
# The release for `make test-vllm`.
VLLM ?= 0.36.0
# The releases for `make test-vllm-releases`. They run on the dependencies of VLLM, which should be the newest.
VLLM_RELEASES ?= 0.33.0 0.34.0 0.35.0 0.36.0
# The release for `make test-sglang`.
SGLANG ?= 1.0.1
# A hub id or a folder, for `make run`. Empty is the default model.
MODEL ?=
# Test files that run at once. With 0 they run in pytest's own process, as a debugger needs.
JOBS ?= 2

BIN := $(VENV)/bin
# xdist would run the files with the fewest tests last, and those start services and take longest.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder
RELEASED_PROTOS := protos/released.binpb
# Releases that `setup` must take. `test-floor` sets it.
PINS :=
FLOOR_VENV := build/floor
# The oldest releases that pyproject.toml allows, of the packages that serving engines pin.
FLOORS := tokenizers==0.23.2 torch==2.11.0 transformers==5.17.0

EXTENSION := guiderail/index/_kernels.abi3.so
KERNEL_SOURCES := guiderail/automata/opcodes.py guiderail/index/cells.py guiderail/index/tables.py \
	$(wildcard $(addprefix guiderail/index/kernels/,*.py building/*.py building/*.h))
# The package itself. It is installed apart from its dependencies, so that .ci/run can do both at once.
PROJECT := $(VENV)/.has-project $(EXTENSION)

.PHONY: run kernels test test-smoke test-slow test-all test-floor test-vllm setup lint format stubs release-protos check-deploy check-gpu dist same-python

run: $(VENV)/.has-sampler $(PROJECT)
	@$(BIN)/guiderail generate $(if $(MODEL),--model '$(MODEL)') --temperature 0 \
		--regex 'The Berlin Wall fell on [A-Z][a-z]+ [0-9]{1,2}, [0-9]{4}\.' 'When did the Berlin Wall fall?'

# Each takes pytest's arguments: make test ARGS='tests/index -k budget'
test: setup
	$(PYTEST) $(ARGS)

test-smoke: setup
	$(BIN)/python -m pytest -m smoke $(ARGS)

test-slow: setup
	$(PYTEST) -m slow $(ARGS)

test-all: setup
	$(PYTEST) -m 'not vllm and not sglang and not clients' $(ARGS)

# The default tests on FLOORS, in an environment of its own.
test-floor:
	$(MAKE) test VENV=$(FLOOR_VENV) TORCH='$(FLOOR_TORCH)' PINS='$(FLOORS)'

# Both ways of using real vLLM, on the CPU, in an environment of its own. It needs g++ 12 or later.
test-vllm: build/vllm-$(VLLM)/.is-ready
	$(<D)/bin/python -m pytest -m vllm $(or $(ARGS),tests/backends)

# vLLM's real scheduler in each release, with a scripted worker. It needs no compiler and no weights.
.PHONY: test-vllm-releases
test-vllm-releases: build/vllm-$(VLLM)/.has-packages $(VLLM_RELEASES:%=build/vllm-releases/%/.is-unpacked)
	@set -ex; for release in $(VLLM_RELEASES); do \
		PYTHONPATH=$(CURDIR)/build/vllm-releases/$$release \
		$(<D)/bin/python -m pytest -m vllm tests/backends/test_vllm_releases.py $(ARGS); \
	done

.PRECIOUS: build/vllm-%/.has-packages
build/vllm-%/.has-packages: pyproject.toml harness/vllm_environment.py
	$(PYTHON) -m harness.vllm_environment packages $(@D) $* $(or $(TORCH),torch==$(TORCH_VERSION))
	@touch $@

build/vllm-%/.is-ready: build/vllm-%/.has-packages
	$(PYTHON) -m harness.vllm_environment kernels $(@D) $*
	@touch $@

build/vllm-releases/%/.is-unpacked:
	$(PYTHON) -m harness.vllm_environment release $(@D) $*
	@touch $@

# Real SGLang, on the CPU, in an environment of its own.
.PHONY: test-sglang
test-sglang: build/sglang-$(SGLANG)/.is-ready
	$(<D)/bin/python -m pytest -m sglang $(or $(ARGS),$(wildcard tests/backends/test_sglang*.py))

build/sglang-%/.is-ready: pyproject.toml harness/sglang_environment.py
	$(PYTHON) -m harness.sglang_environment $(@D) $* $(or $(TORCH),torch==$(TORCH_VERSION))
	@touch $@

# Other people's clients against a real model. They get an environment of their own, and need Node 22 or later.
.PHONY: test-clients test-page
test-clients: setup build/clients/.has-python build/clients/.has-node
	$(BIN)/python -m pytest -m clients tests/clients/test_clients.py $(ARGS)

# The page in a real browser. It needs Chromium or Chrome on PATH, or named by CHROMIUM.
test-page: setup
	$(BIN)/python -m pip install playwright==1.66.1 >&2
	REQUIRE_PROGRAMS=1 $(BIN)/python -m pytest -m clients tests/page $(ARGS)

build/clients/.has-python: tests/clients/requirements.txt
	$(PYTHON) -m venv --clear $(@D)/venv
	$(@D)/venv/bin/python -m pip install --requirement $< >&2
	@touch $@

build/clients/.has-node: tests/clients/package.json
	mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --engine-strict --ignore-scripts --no-package-lock --no-audit --no-fund >&2
	@touch $@

setup: $(VENV)/.has-dev $(PROJECT)

# This goes by the sources' checksum and not by their times, so it mends an extension that only looks new.
kernels: | $(BIN)/pip
	$(INSTALL_PROJECT)
	@touch $(EXTENSION)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf breaking --against $(RELEASED_PROTOS)
	$(BIN)/python protos/generate.py --check

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

stubs: setup
	$(BIN)/python protos/generate.py

# Run this at a release: `make lint` then refuses a change that would break a client of these protos.
release-protos: setup
	$(BIN)/buf build --exclude-source-info --output $(RELEASED_PROTOS)

# Needs kustomize.
check-deploy: $(VENV)/.has-dev
	$(BIN)/hadolint deploy/*.Dockerfile
	PATH="$(abspath $(BIN)):$$PATH" deploy/validate.sh

# Offline. Checks the built-in back end against transformers on random weights, and prints its tokens/s.
check-gpu: $(VENV)/.has-sampler $(PROJECT)
	$(BIN)/python -m benchmarks.check_gpu $(ARGS)

dist: setup
	$(BIN)/python -m build

# An environment must still run, and if PYTHON is given, it must have been made by that Python.
IDENTIFY := -c 'import os, sys; print("Python %d.%d" % sys.version_info[:2], "in", os.path.realpath(sys.base_prefix))'
same-python:
	@test -e $(VENV)/pyvenv.cfg || exit 0; \
	cure='Remove that folder, or name another with VENV=.'; \
	has=$$($(BIN)/python $(IDENTIFY)) || { echo "The Python of $(VENV) no longer runs. $$cure" >&2; exit 1; }; \
	test '$(origin PYTHON)' != file || exit 0; \
	wanted=$$($(PYTHON) $(IDENTIFY)) || exit 1; \
	test "$$has" = "$$wanted" || { echo "$(VENV) was made by $$has, not by $$wanted. $$cure" >&2; exit 1; }

$(BIN)/pip: | same-python
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'guiderail needs Python 3.11 or later; name one, as in: make PYTHON=python3.12' >&2; exit 1; }
	@$(PYTHON) -c 'from guiderail.index.kernels.building.targets import this_target; this_target()'
	$(PYTHON) -m venv $(VENV)

# torch goes first, or the extra would take its newest release.
$(VENV)/.has-torch: | $(BIN)/pip
	$(BIN)/python -m $(if $(TORCH),pip install $(TORCH),harness.install_torch $(TORCH_VERSION)) >&2
	@touch $@

# Installs the package's dependencies and those of the extras in its argument.
install_extras = $(BIN)/python -m harness.requirements $(1) >$@.txt && \
	$(BIN)/python -m pip install --requirement $@.txt $(PINS) >&2

$(VENV)/.has-sampler: pyproject.toml | $(VENV)/.has-torch
	$(call install_extras,sampler)
	@touch $@

$(VENV)/.has-dev: pyproject.toml | $(VENV)/.has-torch
	$(call install_extras,sampler dev)
	$(BIN)/python -m pip install --no-deps trl==1.20.0 >&2  # the tests read its chat templates, and run none of it
	@touch $@ $(VENV)/.has-sampler

# Every install of the package brings the extension up to date.
INSTALL_PROJECT := $(BIN)/python -m pip install --editable . --no-deps >&2

$(VENV)/.has-project: pyproject.toml | $(BIN)/pip
	$(INSTALL_PROJECT)
	@touch $@ $(EXTENSION)

$(EXTENSION): $(KERNEL_SOURCES) | $(BIN)/pip
	$(INSTALL_PROJECT)
	@touch $@
