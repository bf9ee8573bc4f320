PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
INSTALLED := .venv/installed
# On Linux the usual PyTorch brings 3 GB of CUDA, which is of no use without an NVIDIA card.
TORCH_INDEX ?= $(if $(shell command -v nvidia-smi),,https://download.pytorch.org/whl/cpu)
# mypy and pyright do not follow the package map of setup.py, so they get the same map as symbolic links.
LINKS := $(addprefix build/links/refgame/,utils games agents envs experiments baselines app)
# Two processes run one test file each. Idle threads must sleep, or they would occupy the other process's core.
PYTEST := OMP_NUM_THREADS=$${OMP_NUM_THREADS:-1} OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: play install test test-slow test-all lint bench docs agents

play: .venv/playable
	$(BIN)/python run.py game=colors speaker=s1 listener=l2

install: .venv/playable $(INSTALLED) $(LINKS)

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(INSTALLED) $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/links && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p refgame

# Beside an earlier commit: make bench AGAINST=COMMIT
AGAINST ?= 5f28f1f
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.earlier $(AGAINST)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.language_models
	$(BIN)/python -m benchmarks.wide
	$(BIN)/python -m benchmarks.study

docs: $(INSTALLED)
	$(BIN)/python -m scripts.build_docs

# Rebuilds every shipped agent: make agents PHOTOS=DIRECTORY
agents: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" sh scripts/rebuild_agents.sh "$(PHOTOS)"

$(LINKS):
	mkdir -p $(@D)
	ln -sfn ../../../$(@F) $@

# PyTorch comes from TORCH_INDEX alone, since pip would take the highest version of two indexes. If that index cannot be
# reached, the usual build is installed with the other requirements.
.venv/torch: constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(PIP) --no-deps --retries 1 --index-url $(TORCH_INDEX) torch || echo "Using PyTorch's usual build.")
	touch $@

.venv/playable: .venv/torch pyproject.toml setup.py requirements/playing.txt
	$(PIP) --requirement requirements/playing.txt
	$(PIP) --no-deps --editable .
	touch $@

$(INSTALLED): .venv/torch pyproject.toml setup.py requirements/*.txt
	$(PIP) --editable '.[dev]'
	touch $@
