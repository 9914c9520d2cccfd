# Defines tensorhop::boost, which is Boost's headers, or else sets tensorhop_boost_problem.
# Boost's own package comes first. RHEL 9 and conda's libboost-headers have only the headers.
set(tensorhop_boost_problem "")
if(TARGET tensorhop::boost)
  return()
endif()

find_package(Boost 1.74 CONFIG QUIET)
if(Boost_FOUND)
  get_target_property(tensorhop_boost_folders Boost::headers INTERFACE_INCLUDE_DIRECTORIES)
  add_library(tensorhop::boost INTERFACE IMPORTED)
  target_link_libraries(tensorhop::boost INTERFACE Boost::headers)
  return()
endif()

find_path(Boost_INCLUDE_DIR boost/interprocess/mapped_region.hpp
  HINTS ${Boost_ROOT} ${BOOST_ROOT} ENV Boost_ROOT ENV BOOST_ROOT PATH_SUFFIXES include
  DOC "The folder that holds boost/")
set(tensorhop_boost_version "")
if(EXISTS "${Boost_INCLUDE_DIR}/boost/version.hpp")
  file(STRINGS "${Boost_INCLUDE_DIR}/boost/version.hpp" tensorhop_boost_version
    REGEX "^#define BOOST_LIB_VERSION ")
  string(REGEX REPLACE ".*\"([0-9]+)_([0-9]+).*" "\\1.\\2" tensorhop_boost_version
    "${tensorhop_boost_version}")
endif()
if(tensorhop_boost_version VERSION_LESS 1.74)
  string(CONCAT tensorhop_boost_problem "tensorhop needs the headers of Boost 1.74 or later. "
    "Install libboost-dev (Debian, Ubuntu), boost-devel (RHEL) or libboost-headers (conda), or "
    "set Boost_INCLUDE_DIR to the folder that holds boost/. It is now ${Boost_INCLUDE_DIR}.")
  return()
endif()
set(Boost_VERSION ${tensorhop_boost_version})
set(tensorhop_boost_folders "${Boost_INCLUDE_DIR}")
add_library(tensorhop::boost INTERFACE IMPORTED)
target_include_directories(tensorhop::boost INTERFACE "${Boost_INCLUDE_DIR}")
