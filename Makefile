PYTHON ?= python3.11
BIN := $(CURDIR)/.venv/bin
BUILD := build/cmake
export PATH := $(BIN):$(PATH)

CXX_FILES = $(shell find src tests/cpp -name '*.cpp' -o -name '*.h')

.PHONY: build demo test lint format clean

.venv/installed: requirements-dev.txt
	test -d .venv || $(PYTHON) -m venv .venv
	pip install --quiet -r requirements-dev.txt
	touch $@

build: .venv/installed
	scripts/install_system_packages.sh
	pip install --quiet --no-build-isolation --no-deps --editable . \
	    --config-settings=build-dir=$(BUILD) \
	    --config-settings=cmake.define.FIRESTEEL_TESTS=ON \
	    --config-settings=cmake.define.FIRESTEEL_WERROR=ON

demo: build
	python examples/demo.py

test: build
	cmake --build $(BUILD) --target firesteel_tests
	$(BUILD)/tests/cpp/firesteel_tests --gtest_brief=1
	pytest --quiet

lint: build
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check .
	ruff format --check .
	mypy
	python scripts/tidy.py $(BUILD)

format: .venv/installed
	clang-format -i $(CXX_FILES)
	ruff check --fix-only .
	ruff format .

clean:
	rm -rf build
