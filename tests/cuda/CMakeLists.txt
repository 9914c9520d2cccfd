# All that needs CUDA: the tests, the example and the benchmark. It is a project of its own, so that
# no other build looks for CUDA. ./check drives it.
cmake_minimum_required(VERSION 3.21)
project(tensorhop_cuda LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
add_subdirectory(${root} tensorhop)
include(${root}/cmake/Development.cmake)
find_package(GTest REQUIRED)
find_package(benchmark 1.7 REQUIRED)
find_path(DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)

# FindCUDAToolkit wants nvcc or a whole toolkit, and the runtime is enough.
find_path(CUDART_INCLUDE cuda_runtime_api.h PATHS /usr/local/cuda/include REQUIRED)
file(STRINGS ${CUDART_INCLUDE}/cuda_runtime_api.h version REGEX "^#define CUDART_VERSION ")
string(REGEX MATCH "[0-9]+" version ${version})
math(EXPR major "${version} / 1000")
find_library(CUDART_LIBRARY libcudart.so.${major} PATHS /usr/local/cuda/lib64 REQUIRED)

add_library(with_cuda INTERFACE)
target_include_directories(with_cuda SYSTEM INTERFACE ${CUDART_INCLUDE})
target_link_libraries(with_cuda INTERFACE tensorhop_dev ${CUDART_LIBRARY})
target_link_options(with_cuda INTERFACE LINKER:--enable-new-dtags)

# Every program is linked to the real runtime. The stand-in has its name and symbol version, so
# LD_LIBRARY_PATH puts it in its place.
file(CONFIGURE OUTPUT stand_in.map CONTENT "libcudart.so.${major} { global: cuda*; local: *; };")
add_library(stand_in SHARED stand_in.cpp)
target_include_directories(stand_in SYSTEM PRIVATE ${CUDART_INCLUDE})
target_link_libraries(stand_in PRIVATE tensorhop_dev)
target_link_options(stand_in PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/stand_in.map)
set_target_properties(stand_in PROPERTIES
  OUTPUT_NAME cudart SOVERSION ${major} LIBRARY_OUTPUT_DIRECTORY stand_in)

# One object as two libraries: with hidden visibility, and sealed by a version script as well.
add_library(library OBJECT library.cpp)
target_link_libraries(library PUBLIC with_cuda)
set_target_properties(library PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
add_library(hidden SHARED)
target_link_libraries(hidden PRIVATE library)
file(CONFIGURE OUTPUT sealed.map CONTENT "{ global: gpu_test_library; local: *; };")
add_library(sealed MODULE)
target_link_libraries(sealed PRIVATE library)
target_link_options(sealed PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/sealed.map)

add_executable(relay relay.cpp)
target_link_libraries(relay PRIVATE tensorhop_dev)
add_subdirectory(${root}/tools/command tools)

set(harness checks child machine main)
list(TRANSFORM harness REPLACE .+ ${root}/tests/support/\\0.cpp)
add_executable(gpu_tests
  errors_test.cpp lifetime_test.cpp memory_test.cpp neighbours_test.cpp ordering_test.cpp
  stand_in_test.cpp ${harness})
target_include_directories(gpu_tests PRIVATE ${root}/tests ${DLPACK_INCLUDE})
target_link_libraries(gpu_tests PRIVATE with_cuda hidden GTest::gtest ${CMAKE_DL_LIBS})
target_compile_definitions(gpu_tests PRIVATE
  RELAY="$<TARGET_FILE:relay>"
  SEALED_LIBRARY="$<TARGET_FILE:sealed>"
  COMMAND="$<TARGET_FILE:tensorhop_command>")
set_target_properties(gpu_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(gpu_tests relay sealed stand_in tensorhop_command)

foreach(program IN ITEMS host worker)
  add_executable(${program} ${root}/examples/gpu/${program}.cpp)
  target_link_libraries(${program} PRIVATE with_cuda)
endforeach()

add_executable(gpu_bench ${root}/bench/gpu/main.cpp)
target_link_libraries(gpu_bench PRIVATE with_cuda benchmark::benchmark)
