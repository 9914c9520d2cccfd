#pragma once

#include <execinfo.h>
#include <link.h>

#include "../basics/interpreter.hpp"

/// Who is asking for a tensor's elements. Neither DLPack nor the buffer protocol lets a reader say
/// what it will do with them, and the libraries differ in just that.
namespace tensorhop::python {

inline bool called_by_torch() {
  PyObject* globals = PyEval_GetGlobals();
  const nb::handle name = globals != nullptr ? PyDict_GetItemString(globals, "__name__") : nullptr;
  return name && nb::isinstance<nb::str>(name) && from_str(name).starts_with("torch.");
}

/// Whether one of the nearest `depth` frames of the native stack is in a library of that name.
template <std::size_t depth>
[[gnu::noinline]] bool called_from(const char* library) {
  struct Search {
    const char* library;
    std::array<void*, depth> frames{};
  } search{library};
  ::backtrace(search.frames.data(), depth);
  const auto look = [](dl_phdr_info* loaded, std::size_t, void* given) -> int {
    const Search& wanted = *static_cast<const Search*>(given);
    if (std::strstr(loaded->dlpi_name, wanted.library) == nullptr) return 0;
    for (const ElfW(Phdr) & part : std::span(loaded->dlpi_phdr, loaded->dlpi_phnum)) {
      const auto is_inside = [&](void* frame) {
        const auto address = reinterpret_cast<std::uintptr_t>(frame);
        return address - (loaded->dlpi_addr + part.p_vaddr) < part.p_memsz;
      };
      if (part.p_type == PT_LOAD && std::ranges::any_of(wanted.frames, is_inside)) return 1;
    }
    return 0;
  };
  return ::dl_iterate_phdr(look, &search) != 0;
}

/// Of DLPack's importers, NumPy is the one that is known to heed the read-only flag.
inline bool called_by_numpy() { return !called_by_torch() && called_from<16>("_multiarray_umath"); }

}  // namespace tensorhop::python
