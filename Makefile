PYTHON ?= python3.11
BIN := $(CURDIR)/.venv/bin
BUILD := build/cmake
export PATH := $(BIN):$(PATH)

CXX_FILES = $(shell find src tests benchmarks -name '*.cpp' -o -name '*.h' -o -name '*.cuh')

.PHONY: build demo docs bench test test-long test-sanitized test-cuda test-gpu test-matrix lint format clean

.venv/installed: requirements-dev.txt requirements-test.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

build: .venv/installed
	scripts/install_system_packages.sh
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --editable . \
	    --config-settings=build-dir=$(BUILD) \
	    --config-settings=cmake.define.FIRESTEEL_TESTS=ON \
	    --config-settings=cmake.define.FIRESTEEL_WERROR=ON

demo: build
	$(BIN)/python examples/demo.py

docs: build
	$(BIN)/python scripts/write_docs.py

# LLAMA_CPP names the folder of its programs, if it is to be measured.
bench: build
	$(BIN)/pip install --quiet matplotlib gguf
	$(BIN)/pip install --quiet --no-deps openvino  # Without its telemetry.
	$(BIN)/python -m compileall -q python  # As an installed package is.
	$(CXX) -O3 -march=native -fopenmp benchmarks/fma_peak.cpp -o build/fma_peak
	$(CXX) -O3 -march=native -fopenmp benchmarks/bandwidth.cpp -o build/bandwidth
	$(BIN)/python benchmarks/measure.py --json build/plain.json full-inference full-training breadth \
	    reach flex
	$(BIN)/python benchmarks/measure.py --compilers firesteel small fusion inference training
	$(BIN)/python benchmarks/measure.py --json build/frozen.json \
	    --compilers firesteel_frozen,inductor_frozen,onnxruntime,openvino \
	    bert_base_1 bert_base_8 resnet50_4 convnext_tiny_1
	$(BIN)/python benchmarks/report.py build/plain.json build/frozen.json \
	    --peak $$(build/fma_peak) --chart docs/speed.svg
	$(BIN)/python benchmarks/decoding.py --bandwidth $$(build/bandwidth) \
	    $(if $(LLAMA_CPP),--llama-cpp $(LLAMA_CPP))
	$(BIN)/python benchmarks/sweep.py
	OMP_WAIT_POLICY=passive $(BIN)/python benchmarks/many_cores.py full-inference full-training
	$(BIN)/python benchmarks/memory.py full-inference full-training llama_checkpointed_train
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/changing_sizes.py
	$(BIN)/python benchmarks/side_exits.py
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/export_time.py
	$(BIN)/python examples/finetune_lora.py --steps 5
	$(BIN)/python examples/finetune_lora.py --float32
	$(BIN)/python examples/export_onnx.py --output build/sentiment.onnx "A joy from start to finish." \
	    "I want a refund."

test: build
	$(BIN)/cmake --build $(BUILD) --target firesteel_tests
	$(BUILD)/tests/cpp/firesteel_tests --gtest_brief=1
	$(BIN)/pytest --quiet

test-long: build
	$(BIN)/python -m tests.ops.databases
	$(BIN)/python -m tests.ops.half_accuracy
	$(BIN)/python -m tests.ops.raising
	$(BIN)/python -m tests.package.shipping
	FIRESTEEL_TEST_PROGRAMS=50000 $(BIN)/pytest --quiet -s tests/programs -k test_generated

test-sanitized: build
	scripts/test_sanitized.sh

test-cuda: build
	scripts/test_cuda.sh

# Not with .venv, which has a torch for the CPU.
test-gpu:
	PATH="$(subst $(BIN):,,$(PATH))" scripts/test_gpu.sh

test-matrix: .venv/installed
	$(BIN)/python scripts/test_matrix.py $(ROWS)

lint: build
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python scripts/tidy.py $(BUILD)

format: .venv/installed
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

clean:
	rm -rf build
