// The private half of the Python package. python/treadle/_native.pyi declares its names.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>

#include "bindings.hpp"
#include "kernels/isa_list.hpp"
#include "platform/process.hpp"
#include "runtime/executor.hpp"
#include "text.hpp"
#include "treadle/error.hpp"
#include "treadle/runtime.hpp"

namespace treadle::python {
namespace {

namespace nb = nanobind;

/// oneDNN's switch for fast-math. It is read on each call, where `os.environ` would be too slow.
bool environment_allows_bf16() {
  for (const char* name : {"ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE"}) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): Python changes the environment only under the GIL.
    const char* mode = std::getenv(name);
    if (mode != nullptr && *mode != '\0') {
      return strcasecmp(mode, "bf16") == 0 || strcasecmp(mode, "any") == 0;
    }
  }
  return false;
}

/// In place of nanobind's own, which fails if the message quotes a name that is not UTF-8.
void translate_error(const std::exception_ptr& thrown, void* python_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(static_cast<PyObject*>(python_type), as_text(error.what()).ptr());
  }
}

void bind_runtime(nb::module_& module) {
  module.def("version", &version);
  module.def("isa", &isa);
  module.def("available_isas", [] {
    nb::list names;
    for (const IsaEntry& entry : isa_list()) {
      if (entry.runs_on(detect_cpu_features())) names.append(entry.name);
    }
    return names;
  });
  module.def("model_threads", [] { return std::min(worker_count(), usable_cpus()); });
  module.def("cache_stats", [] {
    const CacheStats stats = cache_stats();
    return nb::make_tuple(stats.entries, stats.bytes, stats.limit, stats.hits, stats.misses,
                          stats.evictions);
  });
  module.def("set_cache_limit", &set_cache_limit);
  module.def("clear_cache", &clear_cache);
  module.def("environment_allows_bf16", &environment_allows_bf16);
}

}  // namespace
}  // namespace treadle::python

NB_MODULE(_native, module) {
  using namespace treadle::python;
  // Frozen weights may well outlive the interpreter's last collection.
  nanobind::set_leak_warnings(false);
  const nanobind::exception<treadle::Error> error(module, "Error", PyExc_ValueError);
  nanobind::register_exception_translator(translate_error, error.ptr());
  // Treadle has a pool for forked children, but PyTorch would wait there for the OpenMP threads
  // that Treadle started in the parent.
  treadle::on_fork({.before = &treadle::stop_openmp_threads});
  bind_runtime(module);
  bind_array(module);
  bind_call(module);
  bind_attention(module);
  bind_census(module);
  bind_checklist(module);
  bind_conv(module);
  bind_elementwise(module);
  bind_embedding(module);
  bind_frozen(module);
  bind_graph(module);
  bind_integers(module);
  bind_linear(module);
  bind_matmul(module);
  bind_norm(module);
  bind_open_calls(module);
  bind_pool(module);
  bind_program(module);
  bind_model(module);
  bind_rnn(module);
  bind_structure(module);
  bind_torch_storage(module);
}
