// Sums a model's structure up in one number. It runs before each call, with cold caches, so each
// level of objects is fetched as a whole before any of them is read.
#include <nanobind/stl/pair.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "array.hpp"
#include "bindings.hpp"
#include "torch_storage.hpp"

namespace treadle::python {
namespace {

using Objects = std::span<PyObject* const>;

void prefetch_entries(Objects tables) {
  for (const PyObject* table : tables) {
    if (!PyDict_Check(table)) continue;
    const auto* keys = reinterpret_cast<const PyDictObject*>(table)->ma_keys;
    for (const int offset : {0, 64})
      __builtin_prefetch(reinterpret_cast<const char*>(keys) + offset);
  }
}

/// None for each name that its table lacks.
nb::list look_up(Objects tables, Objects names) {
  std::vector<nb::handle> values(tables.size());
  for (std::size_t place = 0; place < values.size(); ++place) {
    values[place] = PyDict_GetItem(tables[place], names[place]);
    __builtin_prefetch(values[place].ptr());
  }
  nb::list found;
  for (const nb::handle value : values) found.append(value.is_valid() ? value : nb::none());
  return found;
}

/// The first hash is of `version(holder)` for each holder, the size of each table, the class of
/// each instance, the object in each slot, and the kind of each tensor. The second is of which
/// tensors they are. A slot is an attribute of an owner, and a tensor an entry of a table.
std::pair<std::uint64_t, std::uint64_t> hash_structure(
    nb::handle version, const nb::tuple& holders, const nb::tuple& tables,
    const nb::tuple& instances, const nb::tuple& slot_owners, const nb::tuple& slot_names,
    const nb::tuple& tensor_tables, const nb::tuple& tensor_names) {
  for (const nb::tuple* objects : {&tensor_tables, &tables, &instances, &slot_owners, &holders}) {
    for (const PyObject* object : items_of(*objects)) __builtin_prefetch(object + 1);
  }
  // An instance's dictionary lies just before it, and a function's code a little way in.
  for (const PyObject* owner : items_of(slot_owners)) {
    __builtin_prefetch(owner + (PyFunction_Check(owner) ? 3 : -1));
  }
  prefetch_entries(items_of(tensor_tables));
  std::uint64_t hash = 0;
  for (PyObject* table : items_of(tables)) {
    mix(hash, static_cast<std::uint64_t>(PyDict_Check(table) ? PyDict_GET_SIZE(table) : 0));
  }
  for (PyObject* instance : items_of(instances)) mix_address(hash, Py_TYPE(instance));
  const nb::list tensors = look_up(items_of(tensor_tables), items_of(tensor_names));
  prefetch_tensors(items_of(tensors));
  for (const nb::handle holder : items_of(holders)) {
    mix(hash, nb::cast<std::uint64_t>(version(holder)));
  }
  for (std::size_t place = 0; place < slot_owners.size(); ++place) {
    const nb::object value = nb::steal(
        PyObject_GenericGetAttr(items_of(slot_owners)[place], items_of(slot_names)[place]));
    if (!value.is_valid()) PyErr_Clear();
    mix_address(hash, value.ptr());
  }
  std::uint64_t identities = 0;
  for (PyObject* tensor : items_of(tensors)) {
    mix(hash, hash_kind(tensor));
    mix_address(identities, tensor);
  }
  return {hash, identities};
}

}  // namespace

void bind_structure(nb::module_& module) {
  module.def("hash_kind", &hash_kind, nb::arg().none());
  module.def("hash_structure", &hash_structure);
}

}  // namespace treadle::python
