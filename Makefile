PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed

.PHONY: demo test test-slow test-wine lint docs examples benchmark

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
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m '$(MARKED)' \
		--numprocesses 2 --dist loadfile --no-loadscope-reorder $(ONLY)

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
