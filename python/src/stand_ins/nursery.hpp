#pragma once

#include "memory.hpp"

/// Has NumPy make a worker's results in the pool, so that they can be sent with no copy.
///
/// Nothing tells a result from a temporary when it is allocated. But a worker's results are mostly
/// alike, so an array is *born* in the pool if it has the size of one in the last result. All else
/// is left to NumPy's own allocator. A born array holds a reference to its `Memory`, which is how
/// the sender knows whether the worker has kept it.
namespace tensorhop::python {

class Nursery {
 public:
  /// It is never destroyed, since an array may be freed after the interpreter has gone.
  static Nursery& instance() {
    static auto* const nursery = new Nursery;
    return *nursery;
  }

  /// Holds for the arrays that this thread makes, unless the program has an allocator of its own.
  void expect(const std::shared_ptr<Store>& store, std::vector<std::size_t> sizes) {
    std::erase_if(sizes,
                  [](auto size) { return size < Enclosed::worth_mapping || size > largest; });
    most_born_ = sizes.size() + temporaries;
    std::ranges::sort(sizes);
    sizes_ = std::move(sizes);
    store_ = store;
    if (sizes_.empty()) return;
    if (owned(numpy_api.slot<PyObject* (*)()>(get_handler_slot)()).is(standard_capsule_)) {
      owned(numpy_api.slot<PyObject* (*)(PyObject*)>(set_handler_slot)(capsule_));
    }
  }

 private:
  /// NumPy's `PyDataMem_Handler`.
  struct Handler {
    std::array<char, 127> name;
    std::uint8_t version;
    void* context;
    void* (*malloc)(void* context, std::size_t size);
    void* (*calloc)(void* context, std::size_t count, std::size_t size);
    void* (*realloc)(void* context, void* data, std::size_t size);
    void (*free)(void* context, void* data, std::size_t size);
  };

  static constexpr std::size_t set_handler_slot = 304;
  static constexpr std::size_t get_handler_slot = 305;
  static constexpr std::size_t default_handler_slot = 306;
  static constexpr std::size_t least_page = 4096;
  static constexpr const char* capsule_name = "mem_handler";

  /// So many of the largest fit the pool's warm reserve, and are not trimmed between two uses.
  static constexpr std::size_t temporaries = 4;
  static constexpr std::size_t largest = detail::warm_reserve / temporaries;

  Nursery()
      : standard_capsule_(*numpy_api.slot<PyObject**>(default_handler_slot)),
        standard_(*static_cast<Handler*>(PyCapsule_GetPointer(standard_capsule_, capsule_name))),
        handler_{{"tensorhop"}, 1, standard_.context, allocate, standard_.calloc, resize, release},
        capsule_(owned(PyCapsule_New(&handler_, capsule_name, nullptr)).release().ptr()) {}

  static void* allocate(void* context, std::size_t size) noexcept {
    void* born = size >= Enclosed::worth_mapping ? instance().bear(size) : nullptr;
    return born != nullptr ? born : instance().standard_.malloc(context, size);
  }

  static void release(void* context, void* data, std::size_t size) noexcept {
    if (!instance().forget(data)) instance().standard_.free(context, data, size);
  }

  /// NumPy may call this without the GIL.
  static void* resize(void* context, void* data, std::size_t size) noexcept {
    const Handler& standard = instance().standard_;
    if (!may_be_born(data)) return standard.realloc(context, data, size);
    const nb::gil_scoped_acquire gil;
    const Alone alone;
    const Memory* born = Memory::at(data);
    if (born == nullptr) return standard.realloc(context, data, size);
    void* moved = standard.malloc(context, size);
    if (moved == nullptr) return nullptr;
    std::memcpy(moved, data, std::min(size, born->size()));
    instance().forget(data);
    return moved;
  }

  static bool may_be_born(const void* data) noexcept {
    return reinterpret_cast<std::uintptr_t>(data) % least_page == 0;
  }

  void* bear(std::size_t size) noexcept {
    const Alone alone;
    if (born_.size() >= most_born_ || !std::ranges::binary_search(sizes_, size)) return nullptr;
    const std::shared_ptr<Store> store = store_.lock();
    if (!store || store->attached() == nullptr || !Memory::may_keep(*store, size)) return nullptr;
    try {
      nb::object memory = open_memory(store, Enclosed::allocate(*store->attached(), size));
      if (memory.is_none()) return nullptr;
      void* data = nb::inst_ptr<Memory>(memory)->data();
      born_.emplace(data, std::move(memory));
      return data;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  /// Returns false if it was not born here.
  bool forget(void* data) noexcept {
    if (!may_be_born(data)) return false;
    const Alone alone;
    return !born_.extract(data).empty();
  }

  PyObject* standard_capsule_;
  Handler standard_;
  Handler handler_;
  PyObject* capsule_;
  std::weak_ptr<Store> store_;
  std::vector<std::size_t> sizes_;  // in order
  std::size_t most_born_ = 0;
  std::unordered_map<void*, nb::object> born_;
};

}  // namespace tensorhop::python
