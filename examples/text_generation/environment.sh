# Sourced by generate and check: installs the package, PyTorch and the example's requirements.

example=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
source "$example/../../python/environment.sh"

make_environment
install "${builders[@]}" $(<"$example/requirements.txt")
install_torch
install_package
