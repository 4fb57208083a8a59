#!/usr/bin/env bash
# Installs what pip cannot: a C++ compiler, GoogleTest, ccache and Chromium. Does nothing if they are there.
set -euo pipefail

missing=()
command -v c++ >/dev/null || missing+=(g++)
command -v chromium >/dev/null || missing+=(chromium)
command -v ccache >/dev/null || missing+=(ccache)
echo '#include <gtest/gtest.h>' | c++ -E -x c++ - >/dev/null 2>&1 || missing+=(libgtest-dev)
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Please install your system's equivalents of: ${missing[*]}" >&2
  exit 1
fi
sudo=()
[ "$(id -u)" -eq 0 ] || sudo=(sudo)
"${sudo[@]}" apt-get update -qq
"${sudo[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
