# tensorhop::c is there if it was built. A project that asks for it alone needs no Boost.
include(${CMAKE_CURRENT_LIST_DIR}/tensorhop-c-targets.cmake OPTIONAL)
if(tensorhop_FIND_REQUIRED_c AND NOT TARGET tensorhop::c)
  set(tensorhop_FOUND FALSE)
  set(tensorhop_NOT_FOUND_MESSAGE
    "This tensorhop has no C interface. Build and install it with -DTENSORHOP_BUILD_C=ON.")
  return()
endif()
if("${tensorhop_FIND_COMPONENTS}" STREQUAL "c")
  return()
endif()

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
