cmake_minimum_required(VERSION 3.21)

file(READ ${CMAKE_CURRENT_LIST_DIR}/include/tensorhop/version.hpp version_header)
string(REGEX REPLACE ".*MAJOR ([0-9]+)\n.*MINOR ([0-9]+)\n.*PATCH ([0-9]+)\n.*" "\\1.\\2.\\3"
  version "${version_header}")
if(NOT version_header MATCHES "TENSORHOP_VERSION \"${version}\"")
  message(FATAL_ERROR "The numbers and the text in version.hpp differ.")
endif()

project(tensorhop
  VERSION ${version}
  DESCRIPTION "Zero-copy, crash-safe tensor transport between processes"
  LANGUAGES CXX)

option(TENSORHOP_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENSORHOP_BUILD_EXAMPLES "Build the examples and the demo" ${PROJECT_IS_TOP_LEVEL})
option(TENSORHOP_BUILD_TOOLS "Build the tensorhop command" ${PROJECT_IS_TOP_LEVEL})
option(TENSORHOP_BUILD_GATEWAY "Build tensorhop-gateway, which needs gRPC and protobuf" OFF)
option(TENSORHOP_BUILD_C "Build libtensorhop_c, the C interface, which needs dlpack.h" OFF)
option(TENSORHOP_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(TENSORHOP_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})

if((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12) OR
   (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16))
  message(FATAL_ERROR "tensorhop needs GCC 12 or Clang 16 or later, but ${CMAKE_CXX_COMPILER} is "
    "version ${CMAKE_CXX_COMPILER_VERSION}. Delete the build folder and set CXX to a newer compiler.")
endif()

include(GNUInstallDirs)

include(cmake/tensorhop-boost.cmake)
if(tensorhop_boost_problem)
  message(FATAL_ERROR "${tensorhop_boost_problem}")
endif()
find_package(Threads REQUIRED)

add_library(tensorhop INTERFACE)
add_library(tensorhop::tensorhop ALIAS tensorhop)
target_compile_features(tensorhop INTERFACE cxx_std_20)
target_include_directories(tensorhop INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Before glibc 2.34, what Boost.Interprocess may call lives in librt.
target_link_libraries(tensorhop INTERFACE tensorhop::boost Threads::Threads rt)
include(cmake/tensorhop-compiled.cmake)

if(TENSORHOP_INSTALL)
  include(cmake/Install.cmake)
endif()
if(TENSORHOP_BUILD_C)
  add_subdirectory(c)
endif()

if(TENSORHOP_BUILD_TESTS OR TENSORHOP_BUILD_EXAMPLES OR TENSORHOP_BUILD_BENCHMARKS OR
   TENSORHOP_BUILD_TOOLS OR TENSORHOP_BUILD_GATEWAY)
  include(cmake/Development.cmake)
endif()
if(TENSORHOP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/packaging)
endif()
if(TENSORHOP_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TENSORHOP_BUILD_GATEWAY)
  add_subdirectory(tools/gateway)
endif()
if(TENSORHOP_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(TENSORHOP_BUILD_TOOLS)
  add_subdirectory(tools/command)
endif()
