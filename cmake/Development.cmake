# Settings for the project's own programs. None of them reach a project that uses the library.

# A warning that is new in some other compiler should not stop anyone's demo.
set(checked_by_ci OFF)
if("${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" MATCHES "^(GNU 12|Clang 16)\\.")
  set(checked_by_ci ON)
endif()
option(TENSORHOP_WERROR "Treat warnings in the project's own programs as errors" ${checked_by_ci})
set(TENSORHOP_SANITIZE "" CACHE STRING "The -fsanitize= list for the project's own programs")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(TENSORHOP_WARNINGS -Wall -Wextra -Wconversion)
if(TENSORHOP_WERROR)
  list(APPEND TENSORHOP_WARNINGS -Werror)
endif()

# Tests, examples and benchmarks link this in place of tensorhop::tensorhop.
add_library(tensorhop_dev INTERFACE)
target_link_libraries(tensorhop_dev INTERFACE tensorhop::tensorhop)
target_compile_options(tensorhop_dev INTERFACE ${TENSORHOP_WARNINGS})
if(TENSORHOP_SANITIZE)
  target_compile_options(tensorhop_dev INTERFACE
    -fsanitize=${TENSORHOP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(tensorhop_dev INTERFACE -fsanitize=${TENSORHOP_SANITIZE})
endif()

# The cold code, for targets that have just those flags.
add_library(tensorhop_compiled STATIC EXCLUDE_FROM_ALL)
target_link_libraries(tensorhop_compiled PUBLIC tensorhop_dev)
tensorhop_compile_once(tensorhop_compiled)
target_compile_definitions(tensorhop_compiled INTERFACE TENSORHOP_COMPILED)

# Gives a target the settings above. When the many programs of the tests are being built, they share
# the cold code and a precompiled tensorhop.hpp. The target must add no compiler flags of its own.
function(tensorhop_use_library target)
  target_link_libraries(${target} PRIVATE tensorhop_dev)
  if(NOT TENSORHOP_BUILD_TESTS OR CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  if(NOT TARGET tensorhop_pch)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
    add_library(tensorhop_pch OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
    target_link_libraries(tensorhop_pch PRIVATE tensorhop_dev tensorhop_compiled)
    target_precompile_headers(tensorhop_pch PRIVATE <tensorhop/tensorhop.hpp>)
  endif()
  target_link_libraries(${target} PRIVATE tensorhop_compiled)
  target_precompile_headers(${target} REUSE_FROM tensorhop_pch)
endfunction()
