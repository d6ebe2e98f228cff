# Each target sets up what it needs in .venv. None needs root, a container or a server.

PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
UV_PIP := $(BIN)/uv pip install --quiet --compile-bytecode --python .venv

# One worker more than there are cores, because many tests wait for a server or a time limit.
WORKERS ?= $(shell $(BIN)/python -c "import os; print(os.cpu_count() + 1)")
PYTEST = $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal --durations 20

# The tests start Python thousands of times; without byte code each start compiles anew.
unexport PYTHONDONTWRITEBYTECODE

# typer asks for these, and `check` never loads them.
ONLY_FOR_TYPERS_HELP := rich pygments markdown-it-py mdurl

.PHONY: nightly quick test lint format soak real-projects bench lock docs clean

nightly: .venv/runtime  ## A night of the shipped recipes, into the folder .nightwheel
	$(BIN)/nightwheel run

quick: .venv/development  ## The tests that need no network, server or container
	$(PYTEST) --quick $(TESTS)

test: .venv/development  ## The test suite; TESTS="tests/plan -k git" narrows it
	$(PYTEST) $(TESTS)

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports --no-logo

format: .venv/development
	$(BIN)/ruff check --fix --exit-zero --quiet .
	$(BIN)/ruff format .

soak: .venv/development  ## A month and a year of nights, and other long tests; needs what .ci/install installs
	CI=true SOAK_NIGHTS=30 SOAK_NIGHTS_EACH=37 SOAK_SEEDS="$$(seq 10)" \
		$(BIN)/python -m pytest --capture=no --timeout=3600 -m soak $(TESTS)

real-projects: .venv/development  ## `init` and `run` on other people's projects
	CI=true $(BIN)/python -m pytest --timeout=3600 -rP tests/real_projects/unmodified.py $(TESTS)

bench: .venv/development  ## Every benchmark beside its peer; BENCH="verify index" narrows it
	$(BIN)/python -m benchmarks $(BENCH)

lock: .venv/pyvenv.cfg
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --group check --generate-hashes \
		--constraints requirements.lock --no-header --no-annotate --output-file action.lock \
		$(addprefix --no-emit-package=,$(ONLY_FOR_TYPERS_HELP))

docs: .venv/development  ## The generated pages and schemas, and the manual as a site in site/html
	$(BIN)/python docs/generate.py
	rm -rf site && mkdir -p site/pages && cp -R *.md docs site/pages
	$(BIN)/zensical build --clean

clean:
	rm -rf .venv .tools site .cache .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Nightwheel needs Python 3.11 or newer; try make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv || { rm -rf .venv; exit 1; }

.venv/runtime: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	$(UV_PIP) --constraints requirements.lock --editable .
	@touch $@

.venv/development: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	$(UV_PIP) --requirements requirements.lock --editable .
	@touch $@
