PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

# Modules are compiled when first imported, which halves the install. That only pays if the result is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test docs bench gpu

demo: $(VENV)/.base
	@mkdir -p runs
	@$(BIN)/python -X utf8 -c 'from pydoc_data.topics import topics; print(*topics.values(), sep="\n")' > runs/python-help.txt
	$(BIN)/hf-batching train runs/python-help.txt --model examples/tiny-bert --from-scratch --vocab-size 1500 \
		--epochs 4 --out runs/demo --overwrite

test: $(VENV)/.dev $(VENV)/.datasets3
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal

docs: $(VENV)/.dev
	$(BIN)/python scripts/api_reference.py

# It runs in the environment that is active, which has the GPU's own torch: pip install . pytest
gpu:
	$(PYTHON) -c 'import torch; assert torch.cuda.is_available(), "This torch sees no GPU."'
	HF_HUB_OFFLINE=1 $(PYTHON) -m pytest -m gpu tests/adapt/test_devices.py tests/core tests/training/test_masked_lm_trainer.py
	HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks training

# Some of them: make bench ONLY="build masking"
bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ONLY)

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch
	$(INSTALL) --editable .
	touch $@

# The last datasets that runs loading scripts, with its own bounds. One test puts it on the path.
$(VENV)/.datasets3: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(VENV)/datasets3 \
		datasets==3.6.0 dill==0.3.8 multiprocess==0.70.16 fsspec==2025.3.0 requests urllib3 charset-normalizer certifi
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) --editable '.[dev]'
	touch $@
