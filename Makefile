# `make demo` and `make test` need Python 3.10+, make and a C++17 compiler.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find include src tests benchmarks -name '*.[ch]pp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
CORE := python/densegcrf/core/libdensegcrf.so
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL ?= $(BIN)/python $(PIP_INSTALL)

.PHONY: demo test test-package test-pycaffe lint format lock prototxt bench gpu-check clean

demo: $(CORE)
	$(BIN)/densegcrf demo --out demo

test: test-package test-pycaffe

PYTEST_ARGS ?= --numprocesses 2 --dist loadfile --no-loadscope-reorder
test-package: $(CORE) .venv/.test
	$(BIN)/python -m pytest --ignore tests/pycaffe $(PYTEST_ARGS)

# tests/pycaffe runs in Caffe's own Python. Where there can be no Caffe, it says so.
ifeq ($(shell uname -sm),Linux x86_64)
test-pycaffe: $(CORE) .venv/caffe-test-tools/.done
	PYTHONPATH=.venv/caffe-test-tools $(BIN)/densegcrf run python -m pytest tests/pycaffe
else
test-pycaffe:
	@echo "tests/pycaffe is skipped: conda-forge's Caffe is for Linux on x86-64."
endif

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/.lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

# Locks Caffe's environment to pyproject.toml. It keeps the pins that still fit, unless UPGRADE=1.
lock: .venv/.test
	$(BIN)/python .ci/lock.py $(if $(UPGRADE),--upgrade)

prototxt: $(CORE)
	rm -rf prototxt
	for task in voc parts saliency; do \
	  $(BIN)/densegcrf generate --task $$task --out prototxt/$$task && rmdir prototxt/$$task/caffe; \
	done

# BENCH names scripts in benchmarks/, and BENCH_ARGS alone go to the dense one.
# Those two variables, where they are set, would slow the peers.
BENCH ?= dense $(if $(BENCH_ARGS),,factored sparse smoothing nets)
bench: $(CORE) .venv/.bench
	for name in $(BENCH); do \
	  env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/$$name.py $(BENCH_ARGS) || exit 1; \
	done

# This needs nvcc, cuBLAS and a GPU; it uses no Caffe, no CMake and no download.
NVCC ?= nvcc
NVCCFLAGS ?= -arch=native
NVCCOPT ?= -O3
NVCC_OUT := build
CUDA_OBJECTS := $(patsubst %,$(NVCC_OUT)/nvcc/%.o,$(wildcard $(shell cat cmake/cuda_sources.txt)))

$(NVCC_OUT)/nvcc/%.o: % $(NATIVE)
	@mkdir -p $(@D)
	$(NVCC) -std=c++17 $(NVCCOPT) -Iinclude $(NVCCFLAGS) \
	  $(if $(filter tests/%,$<),-x cu) -c $< -o $@

$(NVCC_OUT)/gpu-check: $(CUDA_OBJECTS) $(NVCC_OUT)/nvcc/tests/cuda/check.cpp.o
	$(NVCC) $(NVCCFLAGS) $^ -lcublas -o $@

gpu-check: build/gpu-check
	build/gpu-check
	@if command -v compute-sanitizer >/dev/null; then \
	  for tool in memcheck racecheck; do \
	    compute-sanitizer --tool $$tool --error-exitcode 1 build/gpu-check --quick || exit 1; \
	  done; \
	else echo "compute-sanitizer was not found, so it has not run."; fi
	@if $(PYTHON) -c 'import numpy, sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; \
	then PYTHONPATH=python $(PYTHON) benchmarks/gpu.py; \
	else echo "$(PYTHON) has no PyTorch with CUDA, so densegcrf.torch was neither checked nor timed."; fi

clean:
	rm -rf .venv build $(CORE) python/*.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Python 3.10+ is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(CORE): pyproject.toml setup.py CMakeLists.txt $(wildcard cmake/*) $(filter include/densegcrf/% src/densegcrf/%,$(NATIVE)) | $(BIN)/python
	@command -v $(firstword $(CXX)) >/dev/null || command -v c++ >/dev/null || \
	  { echo "No C++ compiler was found. Install g++, or set CXX."; exit 1; }
	@echo "Installing densegcrf in .venv, and building its core"
	@$(INSTALL) --editable .
	@touch $@

# An extra's packages, without building the core again.
.venv/.test .venv/.lint .venv/.bench: .venv/.%: pyproject.toml | $(CORE)
	@echo "Installing the packages for make $*"
	@$(BIN)/python -c 'from importlib.metadata import requires; print(*(r.split(";")[0] for r in requires("densegcrf") if "\"$*\"" in r), sep="\n")' > $@.txt
	@$(INSTALL) --requirement $@.txt
	@touch $@

# Kept out of the cache, which is the user's.
.venv/caffe-test-tools/.done: | $(CORE)
	$(BIN)/densegcrf run python $(PIP_INSTALL) --upgrade --no-compile --target $(@D) pytest
	@touch $@
