#!/usr/bin/env bash
# merged_symbols.sh LIBRARY: a library that exports everything exports no variable or table of ours,
# since the dynamic linker would merge it with another release's. A constant of one word may stay.
set -euo pipefail
symbols=$(objdump -T "$1")
grep -q 9tensorhop <<<"$symbols" || { echo "$1 exports nothing of tensorhop's" && exit 1; }
merged=$(awk '$NF ~ /^_Z(GV)?Z?NK?9tensorhop/ && $(NF - 3) !~ /^(\.text|\*UND\*)/ &&
  !($(NF - 3) == ".rodata" && $(NF - 2) ~ /^0*[0-8]$/) { print $NF }' <<<"$symbols" | c++filt)
[[ -z $merged ]] || { printf 'Make these process_wide, or TENSORHOP_PER_COPY:\n%s\n' "$merged" && exit 1; }
