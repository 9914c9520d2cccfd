#!/usr/bin/env bash
# digests.sh cover INCLUDE_FOLDER: each struct, constant and enumerator of shared memory is in a digest.
# digests.sh follow INCLUDE_FOLDER COMPILER FLAGS...: a change to the layout changes the pool's digest.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$2/tensorhop" "$work"
cd "$work/tensorhop/detail"

die() { echo "$*" && exit 1; }

# Prints what the files declare, as a digest spells it. They are formatted by clang-format.
declared() {
  sed 's|//.*||' "$@" | awk '
    function word_after(text, start) { sub(start, "", text); sub(/[^A-Za-z0-9_].*/, "", text); return text }
    { gsub(/alignas\([^)]*\) /, "") }
    /^namespace [a-z]+ \{/ { scope = $2 "::" }
    /^(struct|class) .*\{/ { print $2; scope = $2 "::" }
    /(inline|static) constexpr [^(*]*[={]/ { print scope word_after($0, ".* constexpr [^ ]+ ") }
    /^ *enum / { in_enum = 1; of = scope ($2 == "class" ? $3 "::" : ""); sub(/[^{]*\{/, "") }
    in_enum {
      in_enum = !/\}/
      gsub(/=[^,}]*/, "")
      for (n = split($0, names, /[^A-Za-z0-9_]+/); n > 0; --n) if (names[n] != "") print of names[n]
      next
    }
    /^\}/ { scope = "" }'
}

# Prints what is in no digest. A struct elsewhere shows that it is shared by its members or by a
# static_assert on its size.
uncovered() {
  local listed name
  listed=$(grep -rlF 'Digest digest;' . | xargs sed 's|//.*||')
  {
    declared basics/limits.hpp mailbox/head.hpp $(ls layout/*.hpp | grep -v digest.hpp)
    grep -rhoP 'static_assert\(sizeof\(\K\w+(?=\) == \d)' .
    find . -type f -exec awk '/^(struct|class) / { sub(/alignas\([^)]*\) /, ""); type = $2 }
      /^  (alignas.* )?Shared(Bytes)?<[^&*(]*;/ { print type }' {} +
  } | sort -u | while read -r name; do
    grep -qw -- "$name" <<<"$listed" || echo "$name"
  done
}

cover() {
  local missing
  missing=$(uncovered)
  [[ -z $missing ]] || die "Add these to the digest in layout/stamp_cold.ipp or mailbox/log.hpp:" $missing
  printf '%s\n' 'struct Novel {' '  static constexpr int room = 1;' '};' \
    'inline constexpr int novelty = 1;' 'enum class Sort { first = 1 };' >layout/novel.hpp
  printf '%s\n' 'struct Stray {' '  Shared<int> word;' '};' >queue/stray.hpp
  missing=$(uncovered | LC_ALL=C sort | xargs)
  [[ $missing == 'Novel Novel::room Sort::first Stray novelty' ]] ||
    die "Of five new names, this check found: $missing"
}

follow() {
  local compiler=("$@" -std=c++20 -I"$work" -include tensorhop/detail/layout/header.hpp -x c++ -)
  "${compiler[@]}" -o "$work/print" <<<'int main() { std::printf("%#lx", tensorhop::detail::pool_digest()); }'
  local same="static_assert(tensorhop::detail::pool_digest() == $("$work/print"), \"another digest\");"

  # expect FILE EDIT TEXT: after that edit, the compiler says TEXT.
  expect() {
    sed -i.before "$2" "$1"
    local output
    output=$("${compiler[@]}" -fsyntax-only <<<"$same" 2>&1) || true
    [[ $output == *"$3"* ]] || die "$2 in $1 should give \"$3\", but gives: $output"
    mv "$1.before" "$1"
  }
  expect layout/seats.hpp 's/> ready;/> was_ready;/; s/> answered;/> ready;/; s/was_ready/answered/' 'another digest'
  expect layout/seats.hpp 's/by_signal = 256/by_signal = 512/' 'another digest'
  expect layout/members.hpp 's/participant << 16/participant << 17/' 'another digest'
  expect layout/room.hpp 's/> tickets;/> tickets; Shared<char> in_the_padding;/' list_every_member_here
}

"$1" "${@:3}"
