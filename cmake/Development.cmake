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

# The project's own programs link this in place of tensorhop::tensorhop.
add_library(tensorhop_dev INTERFACE)
target_link_libraries(tensorhop_dev INTERFACE tensorhop::tensorhop)
target_compile_options(tensorhop_dev INTERFACE ${TENSORHOP_WARNINGS})
if(TENSORHOP_SANITIZE)
  target_compile_options(tensorhop_dev INTERFACE
    -fsanitize=${TENSORHOP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(tensorhop_dev INTERFACE -fsanitize=${TENSORHOP_SANITIZE})
endif()

# Gives a target the settings above. When the many programs of the tests are being built, they share
# the cold code and a precompiled tensorhop.hpp.
function(tensorhop_use_library target)
  target_link_libraries(${target} PRIVATE tensorhop_dev)
  if(TENSORHOP_BUILD_TESTS)
    tensorhop_compile_once(${target} PRECOMPILE)
  endif()
endfunction()

# Links a program to CLI11 or nlohmann_json. Without one, only that program's build fails, so the
# headers can still be installed and the demo built.
function(tensorhop_use_packages target)
  set(debian_CLI11 libcli11-dev)
  set(debian_nlohmann_json nlohmann-json3-dev)
  set(missing "")
  foreach(package IN LISTS ARGN)
    find_package(${package} CONFIG QUIET)
    if(${package}_FOUND)
      target_link_libraries(${target} PRIVATE ${package}::${package})
    else()
      string(APPEND missing " ${debian_${package}}")
    endif()
  endforeach()
  if(missing)
    set(complaint "${target} needs the Debian packages${missing}, or your system's equivalents.")
    add_custom_target(${target}_packages
      COMMAND ${CMAKE_COMMAND} -E echo "${complaint}" "Install them, and configure again."
      COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
    add_dependencies(${target} ${target}_packages)
  endif()
endfunction()
