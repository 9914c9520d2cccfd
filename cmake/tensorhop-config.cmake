include(CMakeFindDependencyMacro)
find_dependency(Threads)

include(${CMAKE_CURRENT_LIST_DIR}/tensorhop-boost.cmake)
if(tensorhop_boost_problem)
  set(tensorhop_FOUND FALSE)
  set(tensorhop_NOT_FOUND_MESSAGE "${tensorhop_boost_problem}")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/tensorhop-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/tensorhop-compiled.cmake)
