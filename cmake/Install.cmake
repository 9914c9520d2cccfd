# Installs the headers, and what find_package(tensorhop) and pkg-config read.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/tensorhop)

install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(TARGETS tensorhop EXPORT tensorhop-targets)
install(EXPORT tensorhop-targets NAMESPACE tensorhop:: DESTINATION ${package_dir})

# Until 1.0, a minor release may change the interface.
write_basic_package_version_file(tensorhop-config-version.cmake
  COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES cmake/tensorhop-config.cmake cmake/tensorhop-boost.cmake cmake/tensorhop-compiled.cmake
  ${PROJECT_BINARY_DIR}/tensorhop-config-version.cmake DESTINATION ${package_dir})

# The file finds the headers from its own place, so the prefix may be moved.
file(RELATIVE_PATH pc_includedir
  ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(PREPEND pc_includedir "\${pcfiledir}/")
set(pc_boost ${tensorhop_boost_folders})
list(REMOVE_ITEM pc_boost ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM pc_boost REPLACE " " "\\\\ ")
list(TRANSFORM pc_boost PREPEND -I)
list(JOIN pc_boost " " pc_boost)
configure_file(cmake/tensorhop.pc.in tensorhop.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensorhop.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
