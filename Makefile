PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed
PYTEST_FLAGS := -q --numprocesses 2 --dist loadfile --no-loadscope-reorder
UV_INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python \
	--editable '.[test]'
# The tests that lean most on the libraries' behaviour.
VERSION_SENSITIVE := tests/shortcuts/models tests/compat tests/inner_splits tests/selection \
	tests/tuning/test_searches.py tests/final/test_exporting.py tests/cli/tables/test_formats.py \
	tests/execution/dask/test_loader.py tests/submitting

.PHONY: demo test test-slow test-oldest test-newest test-wine lint docs examples benchmark

$(RUNNABLE): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(INSTALLED): $(RUNNABLE)
	$(BIN)/pip install --quiet --editable '.[test,lint,docs]'
	touch $@

# The data is Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian.
demo: $(RUNNABLE)
	mkdir -p build/demo
	$(BIN)/python -c "from sklearn.datasets import load_breast_cancer as load; \
		data = load(as_frame=True); \
		table = data.data.assign(diagnosis=data.target_names[data.target]); \
		table.to_csv('build/demo/cancer.csv', index=False)"
	$(BIN)/python -m dcv run build/demo/cancer.csv --target diagnosis --cv loo --stack --jobs 2 \
		--models baseline,linear,ridge,knn,tree --report build/demo/report.html

# Two processes share the tests; their native thread pools would otherwise fight for the cores.
test: MARKED := not slow
test-slow: MARKED := slow
test test-slow: $(INSTALLED)
	$(BIN)/python -m compileall -q dcv tests
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_FLAGS) -m '$(MARKED)' $(ONLY)

$(BIN)/uv: | $(RUNNABLE)
	$(BIN)/pip install --quiet uv

# Each dependency at the lowest version that pyproject.toml allows.
build/oldest/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip compile --quiet --resolution lowest-direct pyproject.toml > $(@D)/lowest.txt
	$(UV_INSTALL) --constraints $(@D)/lowest.txt
	touch $@

# A recent Python from conda-forge, with the latest of everything.
build/newest/installed: pyproject.toml | $(BIN)/uv
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.14
	$(UV_INSTALL)
	touch $@

# A test may skip here even in CI, since it may need a pinned version.
test-oldest test-newest: test-%: build/%/installed
	CI= OMP_NUM_THREADS=1 build/$*/bin/python -m pytest $(PYTEST_FLAGS) \
		-m 'not slow or every_version' $(or $(ONLY),$(VERSION_SENSITIVE))

# Windows Python under Wine. It needs wine, and micromamba to fetch that Python.
# Later releases of cryptography and pydantic need a library of Windows that Wine 8 lacks.
WINDOWS ?= $(CURDIR)/build/windows
test-wine: $(INSTALLED)
	test -e $(WINDOWS)/python/python.exe || micromamba create --yes --quiet \
		--prefix $(WINDOWS)/python --platform win-64 --channel conda-forge python=3.11
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --target $(WINDOWS)/packages --only-binary :all: \
		--python-platform windows --python-version 3.11 --requirements pyproject.toml \
		'cryptography<43' 'pydantic<2.7'
	tests/wine/run.sh $(WINDOWS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.lint_docstrings

docs: $(INSTALLED)
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# Remakes the outputs and the pictures that the docs show.
examples: $(INSTALLED)
	$(BIN)/python -m docs.examples

benchmark: $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[benchmark]'
	$(BIN)/python -m compileall -q dcv benchmarks
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)
