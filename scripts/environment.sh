# Sourced by every script that installs something: Debian's packages, a virtual environment and
# PyPI's packages in it, or conda-forge's. A script sets `speaker` first, for its messages.
# PYTHON chooses the interpreter of a virtual environment, when that is first made.

script=$(readlink -f "$0")
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
toolchain=(g++ cmake ninja-build libboost-dev)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CTEST_PARALLEL_LEVEL=${CTEST_PARALLEL_LEVEL:-$(nproc)}
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONDONTWRITEBYTECODE # or each process of the tests would compile NumPy again

say() { echo "$speaker: $*" >&2; }
die() { say "$@" && exit 1; }

# copy_work_tree FOLDER: with what is not yet committed, and without what git ignores.
copy_work_tree() (
  mkdir "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -cf - -T - | tar -xf - -C "$1"
)

# Debian

# need PACKAGE...: fails if one is still missing afterwards, or if there is no apt to ask. Two runs
# at once take turns.
need() (
  local package missing=() sudo=()
  exec 9<"$root/run" && flock 9
  if ! command -v apt-get >/dev/null; then
    say "there is no apt here. Install your system's equivalents of these Debian packages: $*"
    return 1
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    sudo=(sudo)
    if ! command -v sudo >/dev/null; then
      say "packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}"
      return 1
    fi
  fi
  say "installing ${missing[*]} with ${sudo[*]:+sudo }apt-get"
  "${sudo[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand"
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2 9<&-
)

# want PACKAGE...: for what may have come from elsewhere, so that the build has the last word.
want() { need "$@" || say "going on with what is installed"; }

# Puts promtool in PATH. Its package is only unpacked, since installing it would start a Prometheus
# server.
need_promtool() {
  local unpacked=$root/build/prometheus
  PATH=$PATH:$unpacked/usr/bin
  command -v promtool >/dev/null && return
  say "unpacking promtool from Debian's prometheus"
  mkdir -p "$unpacked"
  (cd "$unpacked" && apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb .)
}

# unpack_from_debian RELEASE PACKAGE FOLDER: for a package that only a later release has. It installs
# nothing, leaves the system's lists alone, and notes the package's version in FOLDER/version.
unpack_from_debian() (
  [[ -s $3/version ]] && return
  local mirror options
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
    "Release: $(source /etc/os-release && echo "$VERSION_CODENAME")" | sed -n 1p)
  [[ $mirror ]] && need debian-archive-keyring || return
  say "fetching $2 from Debian $1"
  rm -rf "$3" && mkdir -p "$3/apt/lists/partial" && cd "$3/apt" || return
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >sources
  options=(-qq -o Dir::Etc::SourceList="$PWD/sources" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Acquire::Languages=none)
  apt-get "${options[@]}" update >&2 && apt-get "${options[@]}" download "$2" >&2 &&
    dpkg-deb -x ./*.deb .. && dpkg-deb -f ./*.deb Version >../version && rm -rf "$PWD"
)

# PyPI

can_build_extensions() {
  "$1" - 2>/dev/null <<'PYTHON'
import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 10) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))
PYTHON
}

is_venv() { [[ -x $1/bin/pip ]] && "$1/bin/python" -c '' 2>/dev/null; }

# make_venv FOLDER [PYTHON]: keeps one that works.
make_venv() {
  local chosen=${2:-${PYTHON:-}}
  local python=${chosen:-python3}
  is_venv "$1" && return
  if ! can_build_extensions "$python"; then
    [[ -z $chosen ]] && need python3-dev python3-venv && python=/usr/bin/python3
    can_build_extensions "$python" || {
      say "$python is not Python 3.10 or later with its headers and venv. Choose one that is."
      return 1
    }
  fi
  "$python" -m venv --clear "$1"
}

# pip_install VENV ARGUMENT...: asks the index only for a list that it has not installed before.
pip_install() {
  local into=$1
  shift
  grep -qxF -- "$*" "$into/installed" 2>/dev/null && return
  say "installing $*"
  "$into/bin/pip" install --quiet --no-compile "$@" >&2 && echo "$*" >>"$into/installed"
}

# pip_require VENV FILE: FILE has a requirement on each line.
pip_require() {
  local requirements
  mapfile -t requirements <"$2"
  pip_install "$1" "${requirements[@]}"
}

# conda-forge

find_conda() { type -P "${MAMBA_EXE:-micromamba}" mamba "${CONDA_EXE:-conda}" | sed -n 1p || true; }

# conda_create FOLDER ARGUMENT...: keeps a folder that has been made from the same arguments.
conda_create() {
  local prefix=$1 conda
  shift
  [[ $(cat "$prefix/complete" 2>/dev/null) == "$*" ]] && return
  conda=$(find_conda)
  [[ $conda ]] || { say "neither micromamba nor conda is in PATH. Install one, for $*" && return 1; }
  say "installing $* from conda-forge"
  rm -rf "$prefix"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$@" >&2 &&
    echo "$*" >"$prefix/complete"
}

# The Python package, which its tests, the examples and the benchmarks build in one folder

python_build=${TENSORHOP_PYTHON_BUILD:-$root/build/python}
venv=$python_build/venv
interpreter=$venv/bin/python # install_torch may choose another

sysconfig() { "$venv/bin/python" -c "import sysconfig; print(sysconfig.$1)"; }

# make_environment [DEBIAN PACKAGE...]: what the folder holds is for one interpreter only.
make_environment() {
  want "${toolchain[@]}" libcli11-dev nlohmann-json3-dev "$@"
  is_venv "$venv" || rm -rf "$python_build"
  make_venv "$venv"
}

install_builders() { pip_install "$venv" "nanobind>=3.1,<4" "scikit-build-core>=1.2" numpy cloudpickle; }

# build_package install|wheel [PIP OPTION...]
build_package() {
  install_builders
  say "building the package"
  "$venv/bin/pip" "$@" --quiet --no-build-isolation --no-deps --no-index \
    --config-settings=build-dir="$python_build/cmake" "$root" >&2
}

# With CI's warnings, and with the C++ peer of the tests.
install_package() {
  build_package install --config-settings=cmake.define.TENSORHOP_PYTHON_DEVELOP=ON
}

# PyPI's PyTorch brings gigabytes of CUDA libraries, and Debian's has no float8. conda-forge's CPU
# build comes with an interpreter of its own, which can load the environment's packages.
install_torch() {
  if [[ -e $python_build/torch/complete || $(find_conda) ]]; then
    conda_create "$python_build/torch" "python=$(sysconfig 'get_python_version()')" \
      'pytorch=*=cpu_generic*' && interpreter=$python_build/torch/bin/python
  else
    say "without micromamba, PyTorch comes from PyPI and takes several GB"
    pip_install "$venv" torch
  fi
}

# become_python ARGS: with the environment's packages, and PyTorch if install_torch has run.
become_python() {
  [[ $interpreter == "$venv/bin/python" ]] || export PYTHONPATH=$(sysconfig 'get_path("platlib")')
  exec "$interpreter" "$@"
}

# Checks in parts. A script lists them in `parts`, the slowest first, and has a function part_NAME
# for each. It calls choose_parts with its arguments, sets up what they need, and calls run_parts.

choose_parts() {
  if [[ ${1:-} == --one ]]; then
    part=$2
    set -E
    trap 'say "$part FAILED. Run it alone with: ${script#"$root/"} $part"' ERR
    "part_$part"
    say "$part passed in $SECONDS s"
    exit
  fi
  for part; do
    declare -F "part_$part" >/dev/null ||
      { say "there is no part \"$part\". The parts are: ${parts[*]}" && exit 2; }
  done
  (($# == 0)) || parts=("$@")
}

run_parts() {
  local jobs=$CMAKE_BUILD_PARALLEL_LEVEL
  printf '%s\n' "${parts[@]}" | CMAKE_BUILD_PARALLEL_LEVEL=1 xargs -n 1 -P "$jobs" "$script" --one
}
