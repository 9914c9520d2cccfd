// tensorhop._core. It is one translation unit, since each would compile the whole library again.
#include "api/caches.hpp"
#include "api/channels.hpp"
#include "api/clients.hpp"
#include "api/hosts.hpp"
#include "api/servers.hpp"
#include "stand_ins/mailboxes.hpp"

NB_MODULE(_core, unguarded) {
  using namespace tensorhop::python;
  Module module{unguarded};
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::module_ arrays = nb::module_::import_("tensorhop._base.arrays");
  const auto keep = [](nb::object object) { return object.release(); };
  imports = {.ndarray = keep(numpy.attr("ndarray")),
             .arrays = keep(arrays),
             .errors = keep(nb::module_::import_("tensorhop._base.errors")),
             .dtype_codes = keep(arrays.attr("dtype_codes"))};
  numpy_api.load(numpy);
  ArrayBase::load();
  watch_forks();

  nb::set_leak_warnings(false);  // a daemon thread may hold tensors to the end
  tensorhop::detail::ApiName::spell = spell_in_python;
  nb::register_exception_translator(translate_error);
  module.attr("__version__") = TENSORHOP_VERSION;
  bind_pool(module);
  bind_tensor(module);
  bind_messages(module);
  bind_waiting(module);
  bind_channels(module);
  bind_clients(module);
  bind_servers(module);
  bind_caches(module);
  bind_hosts(module);
  bind_mailboxes(module);
}
