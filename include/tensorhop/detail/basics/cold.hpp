#pragma once

/// Code off a message's fast path, such as opening, waiting, recovering and failing, is most of
/// what a program compiles. So a header only declares it, and `NAME_cold.ipp` defines it.
///
/// By default the header includes that file, and the definitions are inline. A program that defines
/// `TENSORHOP_COMPILED` gets them from `compiled.cpp` instead.
#ifdef TENSORHOP_COMPILED
#define TENSORHOP_COLD

#include <boost/version.hpp>
#include <string>
#include <tensorhop/version.hpp>
#include <utility>
#include <vector>

/// A file and a `compiled.cpp` that were built differently could link and then misbehave. So each
/// file calls one function there as its program starts.
namespace tensorhop::detail {

/// Its name for the linker changes with the standard library's layouts and with the versions.
using Build = std::pair<std::vector<std::string>,
                        std::integer_sequence<int, TENSORHOP_VERSION_NUMBER, BOOST_VERSION>>;

bool needs_compiled_cpp_with_the_same_flags(const Build*) noexcept;

[[maybe_unused]] static const bool same_build = needs_compiled_cpp_with_the_same_flags(nullptr);

}  // namespace tensorhop::detail
#else
#define TENSORHOP_COLD inline
#endif
