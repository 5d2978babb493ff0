PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
OUT ?= out
BIN := $(VENV)/bin
IS_RIGHT := --version | grep -qF " $(PYTHON_VERSION)."

.PHONY: demo test lint docs model lock

# `make demo` segments the sample; `make demo SLIDES=folder` your own. ARGS adds options.
demo: $(VENV)/base.stamp
ifdef SLIDES
	$(BIN)/pathseg segment "$(SLIDES)" -o "$(OUT)" $(ARGS)
else
	$(BIN)/pathseg demo -o "$(OUT)"
endif

test: $(VENV)/dev.stamp
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make docs` rewrites docs/reference/ from the code, and builds the manual's site.
SITE ?= build/manual
docs: $(VENV)/docs.stamp
	$(BIN)/python -m docs.generator
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site \
		--doctree-dir build/doctrees . "$(SITE)"
	@echo "The manual is $(SITE)/index.html"

# `make model NAME=tissue DATA=directory` trains a shipped model again, on public data.
DEVICE ?= cpu
TRAIN := $(BIN)/pathseg train "$(DATA)" --device $(DEVICE)
# The preset of a first stage, which is trained unless OUT has it.
BASE_tissue := tissue-base
BASE_nuclei := cell-base
BASE_cell-types := cell-base
BASE := $(BASE_$(NAME))
model: $(VENV)/dev.stamp
ifdef BASE
	[ -e "$(OUT)/$(BASE)/model.toml" ] || $(TRAIN) --config $(BASE) -o "$(OUT)/$(BASE)"
	$(TRAIN) --config $(NAME) --from "$(OUT)/$(BASE)" -o "$(OUT)/$(NAME)"
else
	$(TRAIN) --config $(NAME) -o "$(OUT)/$(NAME)"
endif

$(VENV)/base.stamp: pyproject.toml .python-version
	@$(PYTHON) $(IS_RIGHT) || { echo "Install Python $(PYTHON_VERSION), or pass PYTHON=its/path."; exit 1; }
	@[ ! -e $(BIN)/python ] || $(BIN)/python $(IS_RIGHT) || { echo "$(VENV) has another Python. Delete it."; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/docs.stamp: $(VENV)/base.stamp
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@

$(VENV)/dev.stamp: $(VENV)/base.stamp
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-build-isolation pydensecrf2
	touch $@

# The image's pinned dependencies. Needs uv. TORCH is the release that the tests have run with.
TORCH ?= 2.16.0
LOCK := uv pip compile --quiet --no-header --no-annotate --generate-hashes --upgrade \
	--python-version $(PYTHON_VERSION) --python-platform x86_64-manylinux_2_36
lock:
	echo hatchling | $(LOCK) - -o docker/requirements-build.txt
	$(LOCK) pyproject.toml --extra cluster --extra dicom -o docker/requirements.txt
	echo torch==$(TORCH) | $(LOCK) pyproject.toml --extra train -c docker/requirements.txt \
		-c /dev/stdin -o docker/requirements-cuda.txt
