# Tests of the library as a thing to include, link, install and read about. Two labels spare
# repeating them in every configuration:
#   source   does not depend on the build's flags
#   outside  compiles the library afresh, as a project outside the checkout does, and is slow
set(here ${CMAKE_CURRENT_SOURCE_DIR})

# add_check(NAME [LABEL label] COMMAND ...)
function(add_check name)
  cmake_parse_arguments(PARSE_ARGV 1 check "" LABEL COMMAND)
  add_test(NAME ${name} COMMAND ${check_COMMAND})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS "${check_LABEL}")
endfunction()

add_check(Source.IncludesPointDownTheLayers LABEL source
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${here}/check_layers.cmake)
add_check(Source.DocsQuoteCompiledCode LABEL source
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${here}/check_docs.cmake)
add_check(Header.GivesOneErrorBeforeCpp20 LABEL source
  COMMAND ${here}/old_language.sh ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR}/include)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tensorhop/*.hpp)
list(FILTER headers EXCLUDE REGEX "/cuda\\.hpp$")  # it needs CUDA, so tests/cuda compiles it
set(boost_folders ${tensorhop_boost_folders})
list(REMOVE_ITEM boost_folders ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM boost_folders PREPEND -isystem)
add_check(Source.TheDigestsCoverSharedMemory LABEL source
  COMMAND ${here}/digests.sh cover ${PROJECT_SOURCE_DIR}/include)
add_check(Source.TheDigestFollowsTheLayout LABEL source
  COMMAND ${here}/digests.sh follow ${PROJECT_SOURCE_DIR}/include ${CMAKE_CXX_COMPILER} ${boost_folders})
foreach(header IN LISTS headers)
  cmake_path(GET header STEM stem)
  add_check(Header.CompilesAlone/${stem} LABEL outside
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only ${TENSORHOP_WARNINGS} ${boost_folders}
            -I${PROJECT_SOURCE_DIR}/include -include ${header} -x c++ /dev/null)
endforeach()

list(TRANSFORM headers PREPEND "-include;" OUTPUT_VARIABLE every_header)
add_check(Header.CompilesAfterTheMacrosOfFrameworks LABEL outside
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only ${boost_folders}
          -I${PROJECT_SOURCE_DIR}/include -include ${here}/framework_macros.hpp ${every_header}
          -x c++ /dev/null)
add_check(Header.CompilesWithOldKernelHeaders LABEL outside
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only ${boost_folders}
          -I${PROJECT_SOURCE_DIR}/include -include ${here}/old_kernel_headers.hpp
          -include tensorhop/workers.hpp -x c++ /dev/null)

foreach(way IN ITEMS find_package FetchContent add_subdirectory pkg_config)
  add_check(Outside.RunsTheReadmeExample/${way} LABEL outside
    COMMAND ${here}/outside/check.sh ${way} ${CMAKE_COMMAND} ${CMAKE_CXX_COMPILER})
endforeach()

add_check(Outside.SharesTheColdCodeOnlyBetweenLikeTargets LABEL outside
  COMMAND ${here}/outside/sharing.sh ${CMAKE_COMMAND} ${CMAKE_CXX_COMPILER})

# The same two translation units, as one program and as a program with a shared library.
add_library(linking_main OBJECT linking_main.cpp)
target_link_libraries(linking_main PRIVATE tensorhop_dev)
add_library(linking_other OBJECT linking_other.cpp)
target_link_libraries(linking_other PRIVATE tensorhop_dev)
set_target_properties(linking_other PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
add_library(linking_library SHARED)
target_link_libraries(linking_library PRIVATE linking_other tensorhop_dev)
add_executable(linking_static)
target_link_libraries(linking_static PRIVATE linking_main linking_other tensorhop_dev)
add_executable(linking_shared)
target_link_libraries(linking_shared PRIVATE linking_main linking_library tensorhop_dev)
add_dependencies(tests linking_static linking_shared)
add_check(Linking.TwoTranslationUnitsAgree COMMAND linking_static)
add_check(Linking.ASharedLibraryWithHiddenSymbolsAgrees COMMAND linking_shared)

# The script `sandbox` builds this, and runs it under gVisor.
add_executable(sandboxed EXCLUDE_FROM_ALL sandboxed.cpp)
tensorhop_use_library(sandboxed)

include(misuse.cmake)
if(TENSORHOP_BUILD_EXAMPLES)
  include(examples.cmake)
endif()
