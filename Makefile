PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: install demo test soak lint format bench messages

install: .venv/installed

demo: .venv/installed
	$(BIN)/fairgpu demo

# Tests of one file share their servers, so each file stays with one worker.
test: .venv/installed-dev
	$(BIN)/python -m tests.servers.install >/dev/null
	$(BIN)/pytest --numprocesses 2 --dist loadfile

soak: .venv/installed-dev
	$(BIN)/python -m tests.faults.soak
	FAIRGPU_TEST_KILLS=100 $(BIN)/pytest --timeout 0 tests/faults/processes

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Brings each catalogue into line with the source. New text is left for a translator to fill in.
messages: .venv/installed
	mkdir -p build
	$(BIN)/pybabel --quiet extract --mapping pyproject.toml --keyword phrase --add-location file \
		--sort-by-file --project fairgpu --output build/messages.pot src/fairgpu
	for file in src/fairgpu/languages/*.po; do \
		$(BIN)/pybabel --quiet update --input-file build/messages.pot --output-file $$file \
			--locale $$(basename $$file .po) --no-wrap --no-fuzzy-matching --ignore-obsolete || exit; \
	done

# An editable install has no bytecode until something writes it, which would skew start-up times.
bench: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fairgpu needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
