# Sourced by generate and check: installs the package, PyTorch and the example's requirements.

example=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
speaker=generate
source "$example/../../scripts/environment.sh"

make_environment
pip_require "$venv" "$example/requirements.txt"
install_torch
install_package
