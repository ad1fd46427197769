# Each target sets up what it needs in .venv, from the pinned versions in requirements/.
# Pass arguments with ARGS, as in: make serve ARGS='--port 9000'

VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
RUNTIME := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),gpu,serve)
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command 'make lock' pyproject.toml

.PHONY: serve install test test-arm lint bench-install lock clean

serve: install
	@exec $(BIN)/kmeansd serve $(ARGS)

install: $(VENV)/installed-$(RUNTIME)

test: install $(VENV)/installed-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Compiling the kernels under emulation takes about eight minutes.
test-arm: $(BIN)/kmeansd
	tests/emulate-arm $(BIN)/python tests/kernels/test_any_cpu.py --verbose $(ARGS)

lint: $(VENV)/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-install: install $(VENV)/installed-bench

# Keeps the pins that still fit pyproject.toml; ARGS=--upgrade moves them all to the newest.
lock: $(BIN)/kmeansd
	$(PIP) uv
	$(LOCK) $(ARGS) -o requirements/serve.txt
	$(LOCK) $(ARGS) -c requirements/serve.txt --extra gpu -o requirements/gpu.txt
	$(LOCK) $(ARGS) -c requirements/serve.txt --extra dask --extra postgres -o requirements/cluster.txt
	$(LOCK) $(ARGS) -c requirements/gpu.txt -c requirements/cluster.txt --group test --group lint -o requirements/test.txt
	$(LOCK) $(ARGS) -c requirements/test.txt --group bench -o requirements/bench.txt

clean:
	rm -rf $(VENV) build dist

$(BIN)/kmeansd: pyproject.toml
	@test -n "$(PYTHON)" || { echo 'kmeansd needs Python 3.11 or later: run make PYTHON=/path/to/python' >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) --no-deps --editable .
	@touch $@

$(VENV)/installed-%: requirements/%.txt | $(BIN)/kmeansd
	@echo 'Installing $<; this happens once.'
	$(PIP) --no-deps --requirement $<
	@touch $@
