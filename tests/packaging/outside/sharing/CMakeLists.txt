# A user's project whose targets differ. ../sharing.sh checks which of them share the cold code.
cmake_minimum_required(VERSION 3.21)
project(sharing C CXX)

add_subdirectory(${TENSORHOP} tensorhop)

function(add_host name)
  add_executable(${name} ${TENSORHOP}/examples/quickstart/host.cpp)
  target_link_libraries(${name} tensorhop::tensorhop ${ARGN})
  tensorhop_compile_once(${name})
endfunction()

add_executable(worker ${TENSORHOP}/examples/quickstart/worker.cpp)
target_link_libraries(worker PRIVATE tensorhop::tensorhop)
tensorhop_compile_once(worker PRECOMPILE)
target_compile_options(worker PRIVATE -DWORKERS_OWN)

add_subdirectory(below)

# These come after the call, and from another folder. One changes layouts, and the others what the
# program exports.
target_compile_definitions(settings INTERFACE _GLIBCXX_DEBUG)
set_target_properties(checked PROPERTIES CXX_VISIBILITY_PRESET hidden ENABLE_EXPORTS ON)

add_library(shared SHARED ${TENSORHOP}/tests/packaging/linking_other.cpp)
target_link_libraries(shared PRIVATE tensorhop::tensorhop)
tensorhop_compile_once(shared PRECOMPILE)

# The cold code is inside this library, so the project need export nothing more.
add_library(exported STATIC ${TENSORHOP}/tests/packaging/linking_other.cpp)
target_link_libraries(exported PRIVATE $<BUILD_INTERFACE:tensorhop::tensorhop>)
tensorhop_compile_once(exported)
install(TARGETS exported EXPORT exported)
install(EXPORT exported DESTINATION share)
