# The targets create their own environment in .venv, on the Python in .python-version.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
# Most tests wait for a broker most of the time, so it is faster to run more processes than cores.
PARALLEL = --numprocesses 3 --dist loadfile
INSTALL = .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test test-heavy lint

demo: .venv/installed
	.venv/bin/newsdesk demo $(if $(CORPUS),"$$CORPUS")

test: .venv/installed
	.venv/bin/pytest -m "not heavy" $(PARALLEL)

# A pretrained model, Spark, an old broker and a schema registry: about 7 GB to fetch.
test-heavy: .venv/installed
	$(INSTALL) '.[test-heavy]'
	.venv/bin/pytest -m heavy $(PARALLEL)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/pyright

.venv/created: .python-version
	@if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then $(PYTHON) -m venv --clear .venv; \
	elif command -v uv >/dev/null; then uv venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv; \
	else echo "Install Python $(PYTHON_VERSION) with its venv module, or uv, and run make again." >&2; exit 1; fi
	@touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) '.[test]'
	@touch $@
