# tensorhop's conda recipe: the C++ headers and the C interface. In a checkout:
#   rattler-build build --experimental -r packaging/conda -c conda-forge --output-dir build/conda
# It takes --experimental to read the version from the header.
context:
  version: ${{ ((load_from_file("../../include/tensorhop/version.hpp") | split('VERSION "'))[1] | split('"'))[0] }}

package:
  name: libtensorhop
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - >-
      cmake -B build -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DTENSORHOP_BUILD_C=ON
      -DTENSORHOP_BUILD_TESTS=OFF -DTENSORHOP_BUILD_EXAMPLES=OFF -DTENSORHOP_BUILD_TOOLS=OFF
    - cmake --build build --parallel "$CPU_COUNT"
    - cmake --install build > /dev/null

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake >=3.21
    - ninja
  host:
    - dlpack
    - libboost-headers >=1.74
  run:
    - libboost-headers >=1.74
  run_exports:
    - ${{ pin_subpackage("libtensorhop", upper_bound="x.x") }}

tests:
  - package_contents:
      include: [tensorhop/tensorhop.hpp, tensorhop/tensorhop.h]
      lib: [tensorhop_c]

about:
  summary: Zero-copy, crash-safe tensor transport between processes
  license: MIT
  license_file: LICENSE
