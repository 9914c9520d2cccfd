# The extension modules. scikit-build-core runs this: `pip install .` at the top of the repository.
cmake_minimum_required(VERSION 3.21)
project(tensorhop_python LANGUAGES CXX)

option(TENSORHOP_PYTHON_DEVELOP "Warn as CI does, and build the C++ peer of the tests" OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

add_subdirectory(.. library EXCLUDE_FROM_ALL)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core FREE_THREADED NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN tensorhop
  src/module.cpp)
target_link_libraries(_core PRIVATE tensorhop::tensorhop)
# -O3 takes longer to compile and is no faster.
target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-O2>)

nanobind_add_module(_command FREE_THREADED NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN tensorhop
  src/command.cpp)
target_link_libraries(_command PRIVATE tensorhop::tensorhop)
target_compile_options(_command PRIVATE $<$<CONFIG:Release>:-Og>) # It spends its time in the kernel.
foreach(header IN ITEMS CLI/CLI.hpp nlohmann/json.hpp)
  string(MAKE_C_IDENTIFIER TENSORHOP_${header} folder)
  find_path(${folder} ${header})
  if(NOT ${folder})
    message(FATAL_ERROR "${header} is missing. Install the Debian packages libcli11-dev and "
      "nlohmann-json3-dev, or your system's equivalents.")
  endif()
  target_include_directories(_command SYSTEM PRIVATE ${${folder}})
endforeach()

install(TARGETS _core LIBRARY DESTINATION tensorhop)
install(TARGETS _command LIBRARY DESTINATION tensorhop OPTIONAL) # for a build of _core alone
install(DIRECTORY ../include DESTINATION tensorhop) # for get_include()

if(TENSORHOP_PYTHON_DEVELOP)
  include(../cmake/Development.cmake)
  target_compile_options(_core PRIVATE ${TENSORHOP_WARNINGS})
  target_compile_options(_command PRIVATE ${TENSORHOP_WARNINGS})
  add_executable(peer tests/peer.cpp)
  target_link_libraries(peer PRIVATE tensorhop_dev)
  target_compile_options(peer PRIVATE -O0)
endif()
