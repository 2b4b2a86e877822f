// Sums a model's structure up in one number. It runs before each call, with cold caches.
#include <cstdint>

#include "array.hpp"
#include "bindings.hpp"

namespace treadle::python {
namespace {

/// Of `version(holder)` for each holder, the size of each table, the class of each module, and the
/// class, layout and `requires_grad` of each tensor.
std::uint64_t hash_structure(nb::handle version, const nb::tuple& holders, const nb::tuple& tables,
                             const nb::tuple& modules, const nb::tuple& tensors) {
  std::uint64_t hash = 0;
  const auto mix_class = [&](PyObject* object) {
    mix(hash, reinterpret_cast<std::uintptr_t>(Py_TYPE(object)));
  };
  for (const nb::tuple* objects : {&tables, &modules, &holders}) {
    for (const PyObject* object : items_of(*objects)) __builtin_prefetch(&object->ob_type + 1);
  }
  for (PyObject* table : items_of(tables)) {
    mix(hash, static_cast<std::uint64_t>(PyDict_Check(table) ? PyDict_GET_SIZE(table) : 0));
  }
  for (PyObject* module : items_of(modules)) mix_class(module);
  prefetch_tensors(items_of(tensors));
  for (const nb::handle holder : items_of(holders)) {
    mix(hash, nb::cast<std::uint64_t>(version(holder)));
  }
  for (PyObject* tensor : items_of(tensors)) {
    mix_class(tensor);
    if (hash_layout(tensor, hash) != nullptr) mix(hash, requires_grad(tensor) ? 1 : 0);
  }
  return hash;
}

}  // namespace

void bind_structure(nb::module_& module) { module.def("hash_structure", &hash_structure); }

}  // namespace treadle::python
