# Sourced by python/test, python/check, an example and the benchmarks: makes their virtual environment.
# PYTHON chooses the interpreter, when the environment is first made.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build=${TENSORHOP_PYTHON_BUILD:-$root/build/python}
venv=$build/venv
torch_python=$venv/bin/python
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONDONTWRITEBYTECODE # or each process of the tests would compile NumPy again
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

say() { echo "python: $*" >&2; }

can_build_extensions() {
  "$1" - 2>/dev/null <<'PYTHON'
import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 10) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))
PYTHON
}

make_environment() {
  local python=${PYTHON:-python3}
  "$root/run" need g++ cmake ninja-build libboost-dev "$@" || say "going on with what is installed"
  [[ -x $venv/bin/pip ]] && "$venv/bin/python" -c '' 2>/dev/null && return
  if ! can_build_extensions "$python"; then
    [[ -z ${PYTHON:-} ]] && "$root/run" need python3-dev python3-venv && python=/usr/bin/python3
    can_build_extensions "$python" || {
      say "$python is not Python 3.10 or later with its headers and venv. Set PYTHON to one that is."
      return 1
    }
  fi
  rm -rf "$build"
  "$python" -m venv "$venv"
}

# install PACKAGE...: asks the index only for a list that it has not installed before.
install() {
  grep -qxF -- "$*" "$venv/installed" 2>/dev/null && return
  say "installing $*"
  "$venv/bin/pip" install --quiet --no-compile "$@" >&2 && echo "$*" >>"$venv/installed"
}

# PyPI's PyTorch brings gigabytes of CUDA libraries, and Debian's has no float8. conda-forge's CPU
# build comes with an interpreter of its own, which can load this environment's packages.
# Sets torch_python if that interpreter is needed.
install_torch() {
  local version
  if [[ -e $build/torch/complete ]] || command -v micromamba >/dev/null; then
    torch_python=$build/torch/bin/python
    [[ -e $build/torch/complete ]] && return
    version=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    say "installing PyTorch from conda-forge"
    rm -rf "$build/torch"
    micromamba create --yes --quiet --prefix "$build/torch" --override-channels -c conda-forge \
      "python=$version" 'pytorch=*=cpu_generic*' >&2 && touch "$build/torch/complete"
  else
    say "without micromamba, PyTorch comes from PyPI and takes several GB"
    install torch
  fi
}

install_package() {
  say "building the package"
  "$venv/bin/pip" install --quiet --no-build-isolation --no-deps --no-index \
    --config-settings=build-dir="$build/cmake" \
    --config-settings=cmake.define.TENSORHOP_PYTHON_DEVELOP=ON "$root" >&2
}

# become_python ARGS: with the environment's packages, and PyTorch if install_torch has run.
become_python() {
  [[ $torch_python == "$venv/bin/python" ]] ||
    export PYTHONPATH=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  exec "$torch_python" "$@"
}

builders=("nanobind>=3.1,<4" "scikit-build-core>=1.2" numpy)
