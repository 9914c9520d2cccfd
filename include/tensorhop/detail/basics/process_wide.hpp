#pragma once

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <new>
#include <string>
#include <tensorhop/detail/basics/per_copy.hpp>
#include <tensorhop/version.hpp>
#include <vector>

/// State of which a process has one, however many copies of the library it holds.
///
/// The program and each of its shared libraries may have a copy, and they need not share a symbol.
/// So the copies of one release meet as they load, and agree on a list of parts. The first copy to
/// ask for a part provides it, from its own static memory.
///
/// A copy then stays loaded for good. Others point into it from those parts, and also from any
/// thread, virtual table or deleter that it has left in an object of theirs.
namespace tensorhop::detail {

/// It differs between standard libraries, and between their modes, whose objects do not mix.
inline constexpr std::uint64_t standard_library_form =
    sizeof(std::string) << 8 | sizeof(std::vector<char>);

// A program that lacks these, as one may before glibc 2.34, cannot unload anything either.
static int weak_dladdr1(const void*, Dl_info*, void**, int) __attribute__((weakref("dladdr1")));
static void* weak_dlopen(const char*, int) __attribute__((weakref("dlopen")));

/// `bindtextdomain` keeps a text under a name, and returns it when given null. That is the C
/// library's only such table which needs no file, is safe among threads, and ends at `exec`.
/// <libintl.h> is avoided, since GNU gettext's version of it asks for another library.
__attribute__((visibility("default"))) char* text_under(const char* name, const char* text) noexcept
    __asm__("bindtextdomain");

class TENSORHOP_PER_COPY Copies {
 public:
  struct Part {
    const char* name;
    std::size_t size;
    std::uint64_t form;
    void* object;
    Part* next = nullptr;
  };

  static std::atomic<Part*>& parts() noexcept {
    static std::atomic<Part*>& first = meet();
    return first;
  }

  /// The object of the first part like this one to be offered.
  static void* agree(Part& offer) noexcept {
    offer.next = parts().load();
    do {
      for (const Part* part = offer.next; part != nullptr; part = part->next) {
        if (part->size == offer.size && part->form == offer.form &&
            std::strcmp(part->name, offer.name) == 0) {
          return part->object;
        }
      }
    } while (!parts().compare_exchange_strong(offer.next, &offer));
    return offer.object;
  }

  /// The memory that this copy offers for a `per_thread` part.
  template <class T>
  static T& of_this_thread() noexcept {
    static constinit thread_local T own{};
    return own;
  }

 private:
  /// It runs among the copy's initialisers, so the loader keeps other copies out meanwhile.
  static std::atomic<Part*>& meet() noexcept {
    static constinit std::atomic<Part*> own{nullptr};
    stay_loaded(&own);
    constexpr const char* name = "tensorhop-copies-" TENSORHOP_VERSION;
    const char* found = text_under(name, nullptr);
    void* theirs = nullptr;
    if (found != nullptr && std::sscanf(found, "/at/%p", &theirs) == 1) {
      return *static_cast<std::atomic<Part*>*>(theirs);
    }
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "/at/%p", static_cast<void*>(&own));
    text_under(name, text.data());
    return own;
  }

  static void stay_loaded(const void* address) noexcept {
    // The start of a `link_map`. <link.h> would bring thousands of macros into the program.
    struct Module {
      std::uintptr_t base;
      const char* file;  // empty for the program itself
    };
    Dl_info unused;
    void* module = nullptr;
    if (weak_dladdr1 == nullptr || weak_dlopen == nullptr ||
        weak_dladdr1(address, &unused, &module, RTLD_DL_LINKMAP) == 0) {
      return;
    }
    const char* file = static_cast<const Module*>(module)->file;
    if (*file != '\0') weak_dlopen(file, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
};

TENSORHOP_PER_COPY inline const auto* const parts_at_load = &Copies::parts();

/// `T::form()` if it has one, which tells apart builds that would read a `T` differently.
template <class T>
std::uint64_t form_of() noexcept {
  if constexpr (requires { T::form(); }) return T::form();
  return 0;
}

/// The process's one `T`, which is never destroyed. Copies share it if they agree on the release,
/// on `T::part_name`, on its size and on its form. Each copy makes a `T` to offer, so its
/// constructor must do nothing else.
template <class T>
TENSORHOP_PER_COPY T& process_wide() noexcept {
  alignas(T) static std::array<std::byte, sizeof(T)> room;
  static Copies::Part offer{};
  static T& agreed = *static_cast<T*>(
      Copies::agree(offer = {T::part_name, sizeof(T), form_of<T>(), ::new (room.data()) T}));
  return agreed;
}

template <class T>
struct TENSORHOP_PER_COPY ThreadPart {
  static constexpr const char* part_name = T::part_name;
  static std::uint64_t form() noexcept { return form_of<T>() * 31 + sizeof(T); }

  T& (*find)() noexcept = Copies::of_this_thread<T>;
};

/// The same for this thread's one `T`.
template <class T>
TENSORHOP_PER_COPY inline T& per_thread() noexcept {
  static constinit thread_local T* known = nullptr;
  if (known == nullptr) [[unlikely]] {
    known = []() __attribute__((cold, noinline)) { return &process_wide<ThreadPart<T>>().find(); }
    ();
  }
  return *known;
}

}  // namespace tensorhop::detail
