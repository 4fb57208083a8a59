#!/usr/bin/env bash
# The CUDA target on the stand-in for the driver, at length. It needs no GPU.
# SHARED may name a folder with more cases in conformance/ and zoo/.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH PYTHONPATH=$PWD/tests OMP_WAIT_POLICY=passive
FIRESTEEL_TEST_SOURCES=$(mktemp -d)
export FIRESTEEL_TEST_SOURCES
trap 'rm -r "$FIRESTEEL_TEST_SOURCES"' EXIT

python -m tests.cuda.launches

# Tier 2 has no arena, so the sanitizer sees the ends of every value.
sanitized() {
  LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 "$@"
}
sanitized python -m pytest --quiet --capture=sys tests/cuda/test_kernels.py tests/cuda/test_graphs.py
export FIRESTEEL_TEST_STAND_IN=2
sanitized python -m tests.ops.databases --fused
FIRESTEEL_TEST_PROGRAMS=500 sanitized python -m pytest --quiet --capture=sys \
  tests/programs/test_tensor_programs.py -k test_generated
python -m tests.cuda.run tests/programs/cases_*.py tests/autodiff ${SHARED:+"$SHARED/conformance" "$SHARED/zoo"}
python -m tests.cuda.nvrtc "$FIRESTEEL_TEST_SOURCES"
