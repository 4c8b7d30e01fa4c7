# Each target creates the environment that it needs.
# Bytecode is written as modules are first used: compiling all of it up front takes minutes.
unexport PYTHONDONTWRITEBYTECODE
PYTHON ?= python3
BIN := .venv/bin
# The demo needs no extra, but does not install torch twice.
DEMO := $(if $(wildcard .venv/.installed),.venv,.venv-demo)

# What runs on the newest torch too: our loop, its kernels, the parallel modes and inheritance.
ON_NEWEST := tests/evolve_trainers --ignore tests/evolve_trainers/data
PARALLEL := -n auto --maxprocesses 8

.PHONY: demo test test-newest quick floors smoke benchmark browser slurm lint docs site constraints

demo: $(DEMO)/.installed  ## Search the bundled digits on the CPU.
	$(DEMO)/bin/evolve search --space micro --stream cpu
	@echo "To type those commands, first: source $(DEMO)/bin/activate"

test: .venv/.installed browser slurm  ## The whole suite on torch 2.9, which XLA needs, then test-newest.
	$(BIN)/pytest $(PARALLEL) --dist loadgroup -m "not triton" $(ARGS)
	$(MAKE) test-newest

test-newest: .venv-newest/.installed  ## The trainers' tests on the torch that a new install gets.
	.venv-newest/bin/pytest $(PARALLEL) --dist loadgroup -m "not xla and not ray" $(ON_NEWEST) $(ARGS)

quick: .venv/.installed  ## The tests that take a moment each.
	$(BIN)/pytest $(PARALLEL) -m "not slow and not triton" $(ARGS)

floors: .venv-floors/.installed  ## The quick tests, with each dependency at its lowest version.
	.venv-floors/bin/pytest -m "not slow and not triton" $(ARGS)

smoke: .venv/.installed  ## Check this machine's GPU or TPU.
	$(BIN)/pip install --quiet -c constraints.txt -e ".[tpu]"
	$(BIN)/pytest $(PARALLEL) -m "smoke or gpu" -rs $(ARGS)

benchmark: .venv/.installed  ## Measure this machine's GPU, in at most eight minutes.
	$(BIN)/python experiments/speed/accelerator.py $(ARGS)

browser: .venv/.installed  ## Chromium for the report's tests, unless there is one.
	@$(BIN)/python tests/support/browser.py || { \
		[ "$$(id -u)" = 0 ] && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium \
		&& $(BIN)/python tests/support/browser.py; \
	} || $(BIN)/playwright install chromium

slurm:  ## Slurm for its executor's tests, unless it is there. They need root, for a private network.
	@which slurmctld slurmd sbatch ip >/dev/null || [ "$$(id -u)" != 0 ] || { \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
		--no-install-recommends slurmctld slurmd slurm-client iproute2; }

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed  ## Write the reference from the code, and build the site.
	$(BIN)/python docs/generate.py
	$(MAKE) site

site: .venv/.installed  ## Build site/ from the pages as they are. A broken link fails it.
	$(BIN)/mkdocs build

# CUDA's libraries are left out: torch pins them itself, by platform.
constraints: .venv/.installed  ## Pin what .venv holds.
	$(BIN)/pip list --format freeze --exclude-editable \
		| grep -viE '^(nvidia-|triton=|pip=|setuptools=)' > constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	touch $@

# Everything keeps its pin but torch and what is built for it.
.venv-newest/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-newest
	grep -viE '^torch(vision|-xla)?==' constraints.txt > .venv-newest/constraints.txt
	.venv-newest/bin/pip install --quiet --no-compile -c .venv-newest/constraints.txt -e ".[test]"
	touch $@

.venv-demo/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet -e .
	touch $@

# With --no-deps the pins are the floors themselves, so floors that disagree fail to install.
.venv-floors/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-floors
	.venv-floors/bin/pip install --quiet uv
	.venv-floors/bin/uv pip compile --quiet pyproject.toml --extra all --no-deps \
		--resolution lowest-direct --output-file .venv-floors/floors.txt
	.venv-floors/bin/uv pip install --quiet --python .venv-floors \
		--constraints .venv-floors/floors.txt -e ".[dev]"
	touch $@
