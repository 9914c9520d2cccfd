"""The system's Boost, under the names that Conan Center gives its own. It spares a remote."""

from conan import ConanFile


class SystemBoost(ConanFile):  # type: ignore[misc]
    name = "boost"
    version = "1.74.0"
    package_type = "header-library"

    def package_info(self) -> None:
        self.cpp_info.set_property("cmake_file_name", "Boost")
        headers = self.cpp_info.components["headers"]
        headers.set_property("cmake_target_name", "Boost::headers")
        headers.includedirs = []
        headers.libdirs = []
        headers.defines = ["BOOST_FROM_CONAN"]
