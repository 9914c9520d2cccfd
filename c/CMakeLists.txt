# libtensorhop_c, the C interface. Its tests are a project of their own, which c/check builds.
find_path(TENSORHOP_DLPACK_INCLUDE_DIR dlpack/dlpack.h DOC "The folder that holds dlpack/dlpack.h")
if(NOT EXISTS "${TENSORHOP_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h")
  message(FATAL_ERROR "TENSORHOP_BUILD_C needs dlpack/dlpack.h. Install libdlpack-dev or "
    "conda-forge's dlpack, or set TENSORHOP_DLPACK_INCLUDE_DIR to the folder that holds dlpack/.")
endif()

file(STRINGS include/tensorhop/tensorhop.h abi REGEX "^#define TENSORHOP_ABI_VERSION ")
string(REGEX MATCH "[0-9]+" abi "${abi}")
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)

add_library(tensorhop_c_cold OBJECT ${PROJECT_SOURCE_DIR}/include/tensorhop/compiled.cpp)
add_library(tensorhop_c SHARED $<TARGET_OBJECTS:tensorhop_c_cold>
  src/boundary.cpp src/channel.cpp src/client.cpp src/dlpack.cpp src/pool.cpp src/server.cpp
  src/tensor.cpp src/wait_set.cpp)
add_library(tensorhop::c ALIAS tensorhop_c)

foreach(target IN ITEMS tensorhop_c tensorhop_c_cold)
  target_link_libraries(${target} PRIVATE tensorhop::tensorhop)
  target_compile_definitions(${target} PRIVATE TENSORHOP_COMPILED)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)
endforeach()

target_include_directories(tensorhop_c PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(tensorhop_c SYSTEM PRIVATE ${TENSORHOP_DLPACK_INCLUDE_DIR})
# Hidden visibility alone would still export the standard library's templates. The library has
# threads and fork handlers, so dlclose must leave its code in place.
target_link_options(tensorhop_c PRIVATE "LINKER:--version-script=${exports}" LINKER:-z,nodelete)
set_target_properties(tensorhop_c PROPERTIES EXPORT_NAME c SOVERSION ${abi} LINK_DEPENDS ${exports}
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(TENSORHOP_INSTALL)
  install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS tensorhop_c EXPORT tensorhop-c-targets LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  install(EXPORT tensorhop-c-targets NAMESPACE tensorhop:: DESTINATION ${package_dir})

  # The file finds the rest from its own place, so the prefix may be moved.
  file(RELATIVE_PATH pc_includedir
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(tensorhop-c.pc.in tensorhop-c.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorhop-c.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
