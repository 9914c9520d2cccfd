# The package runs on glibc 2.28 or later, as the wheel does.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
cxx_compiler: [gxx]
cxx_compiler_version: ["14"]
