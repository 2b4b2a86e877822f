// Finds objects among all that the collector knows. The list of those must not outlast the GIL: a
// tuple that another thread is still building cannot grow while something else refers to it.
#include <cstddef>
#include <unordered_map>

#include "array.hpp"
#include "bindings.hpp"

namespace treadle::python {
namespace {

nb::object all_objects() { return nb::module_::import_("gc").attr("get_objects")(); }

/// Of any of these classes, or of their subclasses.
nb::list instances_of(const nb::tuple& classes) {
  nb::list instances;
  const nb::object objects = all_objects();
  for (PyObject* object : items_of(objects)) {
    for (PyObject* kind : items_of(classes)) {
      if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(kind)) == 0) continue;
      instances.append(nb::handle(object));
      break;
    }
  }
  return instances;
}

/// For each of these distinct objects, how many of its references the collector cannot see. A NumPy
/// array's is one such, and so is a local variable's.
nb::list unseen_references(const nb::list& targets) {
  using Counts = std::unordered_map<PyObject*, Py_ssize_t>;
  Counts counts;
  for (PyObject* target : items_of(targets)) counts[target] = Py_REFCNT(target);
  const visitproc discount = [](PyObject* referent, void* state) {
    Counts& known = *static_cast<Counts*>(state);
    if (const auto found = known.find(referent); found != known.end()) --found->second;
    return 0;
  };
  const nb::object objects = all_objects();
  for (PyObject* object : items_of(objects))
    Py_TYPE(object)->tp_traverse(object, discount, &counts);
  nb::list unseen;
  for (PyObject* target : items_of(targets)) unseen.append(counts[target]);
  return unseen;
}

}  // namespace

void bind_census(nb::module_& module) {
  module.def("instances_of", &instances_of);
  module.def("unseen_references", &unseen_references);
}

}  // namespace treadle::python
