# Sourced by serve and check: installs the package, PyTorch and the example's requirements.

example=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
speaker=serve
source "$example/../../scripts/environment.sh"

make_environment
pip_require "$venv" "$example/requirements.txt"
install_torch
install_package

export HF_HUB_DISABLE_TELEMETRY=1
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((($(nproc) + 1) / 2))} # for each of two model workers
