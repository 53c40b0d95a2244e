# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu lint bench

demo: .venv/.demo
	$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/python -m pytest -n 2 $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m pytest -n 2 --stand-ins)

# Needs a CUDA build of PyTorch. CuPy is tested too if it is installed in .venv.
test-gpu: .venv/.test .venv/.bench
	$(BIN)/python -m pytest --backends cuda,cuda-portable$(shell $(BIN)/python -c "import cupy" 2>/dev/null && echo ,cupy,cupy-portable)
	$(BIN)/python -m benchmarks gpu --skip-slow

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(or $(ARGS),cpu)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each dependency group of pyproject.toml.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable . --group $*
	touch $@
