#!/usr/bin/env bash
# check.sh WAY CMAKE CXX: builds and runs the README's example in a folder outside the checkout.
set -euo pipefail
way=$1 cmake=$2
export CXX=$3

here=$(dirname "$(readlink -f "$0")")
root=$(readlink -f "$here/../../..")
work=$(mktemp -d -t "tensorhop outside.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# A copy of the working tree, so that the test sees changes that are not yet committed.
mkdir tensorhop
tar -C "$root" -c --exclude=target CMakeLists.txt LICENSE bench cmake examples include tests tools |
  tar -C tensorhop -x
cp "$here/CMakeLists.txt" "$root"/examples/quickstart/{host,worker}.cpp .

build() {
  "$cmake" -B build -G Ninja -DWAY="$way" --no-warn-unused-cli "$@"
  "$cmake" --build build --parallel 1 --target host
  "$cmake" --build build --parallel 1 --target worker | tee second.log
  if [[ $(grep -c 'Building CXX' second.log) != 1 ]] ||
    ! nm -C build/CMakeFiles/worker.dir/worker.cpp.o | grep ' U tensorhop::Pool::inherit(' >/dev/null; then
    echo "the second program has compiled more than its own code" >&2
    exit 1
  fi
}

case $way in
  find_package)
    "$cmake" -S tensorhop -B tensorhop/build -G Ninja -DTENSORHOP_BUILD_TESTS=OFF
    "$cmake" --build tensorhop/build --target tensorhop_command
    "$cmake" --install tensorhop/build --prefix "$work/staged" >/dev/null
    # The package must need neither its source nor the place where it was first put.
    rm -r tensorhop
    mv staged prefix
    prefix/bin/tensorhop --version
    # Nor Boost's own package, which some systems lack.
    build -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON
    ;;
  FetchContent)
    # Inside a git hook these would point the commands below at the checkout.
    unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
    export GIT_CONFIG_GLOBAL=/dev/null
    git -C tensorhop init -q -b main
    git -C tensorhop add .
    git -C tensorhop -c user.name=test -c user.email=test@invalid commit -q -m snapshot
    build -DTENSORHOP_URL="file://$work/tensorhop"
    ;;
  add_subdirectory)
    build
    "$cmake" --build build --target host_header_only
    ;;
  pkg_config)
    "$CXX" -std=c++20 -Itensorhop/include worker.cpp -o worker # with no build system at all
    # The headers can be installed without what the command needs.
    "$cmake" -S tensorhop -B tensorhop/build -G Ninja -DTENSORHOP_BUILD_TESTS=OFF \
      -DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON
    "$here/../expect.sh" 1 'needs the Debian packages libcli11-dev' \
      "$cmake" --build tensorhop/build --target tensorhop_command
    "$cmake" --install tensorhop/build --prefix "$work/prefix" >/dev/null
    rm -r tensorhop
    export PKG_CONFIG_PATH=prefix/share/pkgconfig
    grep -qF "\"$(pkg-config --modversion tensorhop)\"" prefix/include/tensorhop/version.hpp
    mkdir build
    mv worker build
    # shellcheck disable=SC2046
    "$CXX" -std=c++20 host.cpp $(pkg-config --cflags --libs tensorhop) -o build/host
    "$CXX" -std=c++20 -Iprefix/include -c prefix/include/tensorhop/compiled.cpp
    "$CXX" -std=c++20 -Iprefix/include -DTENSORHOP_COMPILED -c host.cpp
    nm -C host.o | grep ' U tensorhop::Pool::create(' >/dev/null
    "$CXX" host.o compiled.o -o build/host_compiled
    ;;
esac

if [[ $(find build -name 'tensorhop_command*' -o -name 'pool_tests*') ]]; then
  echo "the project that uses tensorhop has got its command or its tests as well" >&2
  exit 1
fi

cd build
expected='^image float32\[3, 224, 224\] starts with 0\.2$'
for host in ./host*; do
  "$here/../expect.sh" 0 "$expected" "$host"
done
