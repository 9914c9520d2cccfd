#!/usr/bin/env bash
# sharing.sh CMAKE CXX: targets share the cold code only if their flags allow it, and without CMake
# a mismatch is loud.
set -euo pipefail
cmake=$1
export CXX=$2

here=$(dirname "$(readlink -f "$0")")
root=$(readlink -f "$here/../../..")
expect=$here/../expect.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$cmake" -S "$here/sharing" -B . -G Ninja -DTENSORHOP="$root"

# compiles TARGET PATTERN: the one command that compiles its cold code matches PATTERN.
compiles() {
  local commands
  commands=$(ninja -t commands "$1" | grep -e '-c .*/tensorhop_compiled\.cpp$')
  "$expect" 0 "^[^"$'\n'"]*$2[^"$'\n'"]*\$" echo "$commands"
}
compiles alike tensorhop_for_worker
compiles exported tensorhop_for_worker
compiles checked '-D_GLIBCXX_DEBUG.*-fvisibility=hidden.*tensorhop_for_checked'
compiles imported '-D_GLIBCXX_USE_CXX11_ABI=0.*tensorhop_for_imported'
compiles sanitized '-fsanitize=thread.*tensorhop_for_sanitized'
compiles shared '-fPIC.*tensorhop_for_shared'

"$cmake" --build . --parallel 1 --target worker alike checked shared
"$expect" 0 'starts with 0\.2$' below/alike
"$expect" 0 'starts with 0\.2$' below/checked
if nm -DC below/checked | grep ' T tensorhop::'; then
  echo "the cold code is exported from a program that hides its symbols" >&2
  exit 1
fi

# Here a program takes its cold code from the shared library.
echo 'int main() { return tensorhop::Pool::create().stats().capacity == 0; }' >main.cpp
link=("$CXX" -std=c++20 -I"$root/include" -DTENSORHOP_COMPILED -include tensorhop/pool.hpp main.cpp
  "$work/libshared.so" -Wl,-rpath,"$work" -Wl,--gc-sections -o main)
"${link[@]}"
./main
"$expect" 1 needs_compiled_cpp_with_the_same_flags "${link[@]}" -D_GLIBCXX_DEBUG
"${link[@]}" -fvisibility=hidden
./main
