"""tensorhop's Conan recipe. In a checkout: conan create packaging/conan --build=missing"""

import re
from pathlib import Path
from typing import Any

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.cmake import CMake, CMakeDeps, CMakeToolchain, cmake_layout
from conan.tools.files import copy, rmdir

# Conan reads its options from plain attributes of the class.
# ruff: noqa: RUF012

required_conan_version = ">=2.10"


class Tensorhop(ConanFile):  # type: ignore[misc]
    name = "tensorhop"
    description = "Zero-copy, crash-safe tensor transport between processes"
    license = "MIT"
    topics = ("tensor", "shared-memory", "ipc", "header-only")
    settings: Any = "os", "arch", "compiler", "build_type"
    options: Any = {"with_c": [True, False]}
    default_options = {"with_c": False}
    options_description = {"with_c": "Also build libtensorhop_c, the C interface"}

    @property
    def _checkout(self) -> Path:
        return Path(self.recipe_folder).parent.parent

    def set_version(self) -> None:
        header = (self._checkout / "include/tensorhop/version.hpp").read_text()
        (self.version,) = re.findall(r'TENSORHOP_VERSION "([0-9.]+)"', header)

    def export_sources(self) -> None:
        for pattern in "CMakeLists.txt", "LICENSE", "cmake/*", "include/*", "c/*":
            copy(self, pattern, self._checkout, self.export_sources_folder, excludes="c/tests/*")

    def configure(self) -> None:
        self.package_type = "shared-library" if self.options.with_c else "header-library"

    def requirements(self) -> None:
        self.requires("boost/[>=1.74 <2]", transitive_headers=True, libs=False)
        if self.options.with_c:
            self.requires("dlpack/[>=0.6 <2]", visible=False)

    def validate(self) -> None:
        if self.settings.os != "Linux":
            raise ConanInvalidConfiguration(f"tensorhop needs Linux, not {self.settings.os}.")

    def package_id(self) -> None:
        if not self.info.options.with_c:
            self.info.settings.clear()
            self.info.requires.clear()

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        for part in "TESTS", "EXAMPLES", "TOOLS":
            toolchain.cache_variables[f"TENSORHOP_BUILD_{part}"] = False
        toolchain.cache_variables["TENSORHOP_BUILD_C"] = bool(self.options.with_c)
        toolchain.cache_variables["CMAKE_INSTALL_DOCDIR"] = "licenses"
        toolchain.generate()
        CMakeDeps(self).generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        for folder in "share", "lib":  # These files would name this machine's Boost.
            rmdir(self, Path(self.package_folder, folder, "pkgconfig"))

    def package_info(self) -> None:
        # CMake reads the library's own package, which asks for C++20 and has
        # tensorhop_compile_once. The components are for pkg-config and other build systems.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.set_property("pkg_config_name", "tensorhop-all")

        headers = self.cpp_info.components["tensorhop"]
        headers.set_property("pkg_config_name", "tensorhop")
        headers.builddirs = ["share/cmake/tensorhop"]
        headers.bindirs = []
        headers.libdirs = []
        headers.requires = ["boost::headers"]
        headers.system_libs = ["pthread", "rt"]

        if self.options.with_c:
            c = self.cpp_info.components["c"]
            c.set_property("pkg_config_name", "tensorhop-c")
            c.bindirs = []
            c.libs = ["tensorhop_c"]
