# Sourced by `embed` and `check`: sets up what the service needs, under build/embed.

example=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
speaker=embed
source "$example/../../scripts/environment.sh" # $venv is the Python package's
home=${TENSORHOP_EMBED_BUILD:-$root/build/embed}
python=$home/venv/bin/python
export PYTHONPYCACHEPREFIX=$home/pycache
[[ ${HF_HOME:-} ]] || export HF_HUB_CACHE=${HF_HUB_CACHE:-$home/models}

# quietly COMMAND...: shows its output only if it fails.
quietly() { "$@" >"$home/log" 2>&1 || { cat "$home/log" >&2 && return 1; }; }

require() { pip_require "$home/venv" "$1" || die "pip failed. Check the network."; }

# It builds in the folder that python/test uses, so the module is compiled once for both.
install_tensorhop() {
  local stamp=$home/venv/installed-tensorhop
  if [[ -e $stamp && -z $(cd "$root" && find include python/{src,tensorhop,CMakeLists.txt} \
    pyproject.toml -type f ! -name '*.pyc' -newer "$stamp" -print -quit) ]]; then
    return
  fi
  touch "$stamp.new"
  rm -rf "$home/wheel"
  build_package wheel --wheel-dir "$home/wheel"
  quietly "$python" -m pip install --no-deps --no-index --force-reinstall "$home"/wheel/*.whl
  mv "$stamp.new" "$stamp"
}

fetch_onnxruntime() {
  conda_create "$home/onnxruntime" 'onnxruntime-cpp=1.24.2=*cpu' ||
    die "ONNX Runtime cannot be had from conda-forge. Unpack a release of it, and pass" \
      "--onnxruntime FOLDER."
}

# Each ONNX Runtime has a build folder of its own, which becomes $worker_build.
build_worker() {
  local runtime=$home/onnxruntime
  if [[ $1 ]]; then runtime=$(realpath -m -- "$1"); else fetch_onnxruntime; fi
  worker_build=$home/worker-$(cksum <<<"$runtime" | cut -d ' ' -f 1)
  export EMBED_WORKER=$worker_build/worker
  if [[ ! -e $worker_build/build.ninja ]]; then
    quietly cmake -S "$example" -B "$worker_build" -G Ninja --log-level=NOTICE \
      -DCMAKE_BUILD_TYPE=Release -DONNXRUNTIME_DIR="$runtime" ||
      { rm -rf "$worker_build" && exit 1; }
    say "building the worker"
  fi
  quietly cmake --build "$worker_build"
}

# set_up FOLDER: FOLDER holds ONNX Runtime; if it is empty, conda-forge's is used. It follows
# make_environment.
set_up() {
  mkdir -p "$home"
  {
    flock 9 # against another run that is setting up
    build_worker "$1"
    # The module is built for the other environment's interpreter, so this one follows it.
    [[ $home/venv/pyvenv.cfg -nt $venv/pyvenv.cfg ]] || rm -rf "$home/venv"
    make_venv "$home/venv" "$venv/bin/python"
    require "$example/requirements.txt"
    install_tensorhop
  } 9>"$home/lock"
}
