#!/usr/bin/env bash
# old_language.sh COMPILER INCLUDE_FOLDER
# Under C++17 each public header, and all of them together, give one error that points to the C
# interface. version.hpp has only macros, and serves any language.
set -euo pipefail
compiler=$1 folder=$2

check() {
  local output
  output=$(LC_ALL=C "$compiler" -std=c++17 -fsyntax-only -I"$folder" "$@" -x c++ /dev/null 2>&1) || true
  [[ $(grep -c 'error: ' <<<"$output") == 1 && $output == *'<tensorhop/tensorhop.h>'* ]] && return
  echo "$* gives: $output"
  exit 1
}

all=()
for header in "$folder"/tensorhop/*.hpp; do
  [[ $header == */version.hpp ]] && continue
  check -include "$header"
  all+=(-include "$header")
done
check "${all[@]}"
