# pyFFTW has no wheel for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
VENV = .venv
BIN = $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

# Directories are listed too, so that deleting a file counts as a change.
SOURCES := $(wildcard meson.*) $(shell find src _ext -name __pycache__ -prune -o -print)
BUILD_REQUIRES = import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")

# The build directory is kept, so a reinstall compiles only what changed. That needs isolation off.
INSTALL = $(BIN)/pip install --quiet --no-build-isolation -Cbuild-dir=$(VENV)/build $(MESON_OPTIONS:%=-Csetup-args=%)

.PHONY: demo test lint wheel sanitize test-no-openmp benchmark clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

demo: $(VENV)/installed
	$(BIN)/gaborpls demo

test: $(VENV)/installed-test
	$(TEST_ENV) $(BIN)/pytest $(TEST_OPTIONS) $(TESTS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint _ext/*.pyx _ext/*.pxd
	$(BIN)/python scripts/check_docstrings.py
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache

# The sdist holds what is committed, and the wheel is built from the sdist.
wheel: $(VENV)/requirements.txt
	$(BIN)/pip install --quiet build auditwheel patchelf
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel
	$(BIN)/auditwheel repair --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist

# Python is not instrumented, so ASan is preloaded, with the C++ library whose exceptions it intercepts.
# A failed bounds check in nogil code cannot raise, so pytest's warning of it is made an error.
sanitize:
	CFLAGS="-g -fsanitize=float-cast-overflow -fno-sanitize-recover=all" $(MAKE) test VENV=.venv-sanitize \
	  MESON_OPTIONS="-Db_sanitize=address,undefined -Db_lundef=false -Dbounds_checks=true -Doptimization=1" \
	  TEST_ENV="LD_PRELOAD=$$($(CC) -print-file-name=libasan.so):libstdc++.so.6 \
	    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1" \
	  TEST_OPTIONS="--capture=sys -W error::pytest.PytestUnraisableExceptionWarning"

test-no-openmp:
	$(MAKE) test VENV=.venv-no-openmp MESON_OPTIONS=-Dopenmp=disabled

# Its own venv, because the `bench` and `detect` extras bring different builds of OpenCV.
# bob.measure's metrics need none of the large framework that it depends on.
# pyeer has no wheel, and needs an isolated build.
benchmark:
	$(MAKE) .venv-bench/installed-bench VENV=.venv-bench
	.venv-bench/bin/pip install --quiet --no-deps bob.measure==6.1.1 pyeer
	$(MAKE) .venv-bench/baseline
	GABORPLS_BASELINE=.venv-bench/baseline .venv-bench/bin/python -m benchmarks $(PAGES)

# Release 0.1.0, which the recognition benchmarks time beside this code.
.venv-bench/baseline:
	git archive --output .venv-bench/baseline.tar --prefix baseline/ 78f7498
	.venv-bench/bin/pip install --quiet --no-deps --target $@ .venv-bench/baseline.tar

clean:
	rm -rf .venv .venv-sanitize .venv-no-openmp .venv-bench build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || \
	  { echo "Needs Python 3.14. Install it, or set its path with make PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/requirements.txt: pyproject.toml | $(BIN)/pip
	$(BIN)/python -c '$(BUILD_REQUIRES)' > $@
	$(BIN)/pip install --quiet ninja --requirement $@

$(VENV)/installed: $(VENV)/requirements.txt $(SOURCES)
	$(INSTALL) .
	touch $@

$(VENV)/installed-%: $(VENV)/requirements.txt $(SOURCES)
	$(INSTALL) ".[$*]"
	touch $@
