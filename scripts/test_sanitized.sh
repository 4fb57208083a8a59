#!/usr/bin/env bash
# Runs the C++ and Python tests under AddressSanitizer and UndefinedBehaviorSanitizer.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH
build=$PWD/build/sanitized

cmake -G Ninja -S . -B "$build" -DPython_EXECUTABLE="$PWD/.venv/bin/python" -DFIRESTEEL_TESTS=ON \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
cmake --build "$build" --parallel "$(nproc)" --target _native firesteel_tests

# CPython and torch free little at exit. tests/replay/test_growth.py looks for leaks instead.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=64
export UBSAN_OPTIONS=print_stacktrace=1
"$build/tests/cpp/firesteel_tests" --gtest_brief=1

# An environment that has all of .venv's packages, but this build in place of the editable one.
python -m venv --clear --without-pip "$build/env"
packages=$("$build/env/bin/python" -c 'import site; print(site.getsitepackages()[0])')
python -c 'import site; print(site.getsitepackages()[0])' >"$packages/development.pth"
cp -r python/firesteel "$packages/"
cp "$build"/_native*.so "$build/built_for.txt" "$packages/firesteel/"
sed "1s|.*|#!$build/env/bin/python|" .venv/bin/firesteel | install /dev/stdin "$build/env/bin/firesteel"

# Python's objects then come from malloc, where the sanitizer sees them. Chromium cannot start with it.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
  "$build/env/bin/python" -m pytest --quiet --capture=sys --ignore tests/report/test_page.py "$@"
