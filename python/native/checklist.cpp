// Checks a model against what a graph assumes of it. It runs before each call, with cold caches, so
// it goes through the model a level at a time, where no miss has to wait for the one before it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "array.hpp"
#include "bindings.hpp"
#include "torch_storage.hpp"

namespace treadle::python {
namespace {

/// What a step asks of its subject. The first two also find the subject of later steps.
enum class Check : std::uint8_t {
  attributes,  ///< It has a dictionary of attributes.
  item,        ///< It is a dictionary with this key.
  lacks,       ///< It is a dictionary without this key.
  length,      ///< It is a dictionary or a tuple of this length.
  keys,        ///< It is a dictionary with these keys, in this order.
  type,        ///< Its class has this address.
  equals,      ///< It has the class and the value of this constant.
  is_same,     ///< It is what this other step found.
  tensor,      ///< It has this `hash_kind`.
};

bool is_equal(nb::handle value, nb::handle constant) {
  return value.is(constant) || (value.type().is(constant.type()) && value.equal(constant));
}

bool has_length(PyObject* items, Py_ssize_t length) {
  if (PyDict_Check(items)) return PyDict_GET_SIZE(items) == length;
  return PyTuple_Check(items) && PyTuple_GET_SIZE(items) == length;
}

bool has_keys(nb::handle table, nb::handle keys) {
  if (PyDict_GET_SIZE(table.ptr()) != Py_SIZE(keys.ptr())) return false;
  Py_ssize_t position = 0;
  return std::ranges::all_of(items_of(keys), [&](PyObject* expected) {
    PyObject* key = nullptr;
    return PyDict_Next(table.ptr(), &position, &key, nullptr) != 0 && is_equal(key, expected);
  });
}

nb::object or_raise(nb::object found) {
  if (!found.is_valid() && PyErr_Occurred() != nullptr) throw nb::python_error();
  return found;
}

nb::object item_of(nb::handle table, nb::handle key) {
  return or_raise(nb::borrow(PyDict_GetItemWithError(table.ptr(), key.ptr())));
}

/// It holds no part of any model, so it serves them all and keeps none alive.
class Checklist {
 public:
  /// Steps count from 1, and each names an earlier one as its subject. The model is 0.
  explicit Checklist(const std::vector<std::tuple<Check, std::uint32_t, nb::object>>& steps) {
    std::vector<int> levels = {0};
    for (const auto& [check, subject, operand] : steps) {
      const std::uint64_t number = PyLong_Check(operand.ptr()) && check != Check::equals
                                       ? nb::cast<std::uint64_t>(operand)
                                       : 0;
      const auto place = static_cast<std::uint32_t>(levels.size());
      (check == Check::tensor ? tensors_ : steps_)
          .push_back({check, place, subject, number, operand});
      levels.push_back(
          1 + std::max(levels.at(subject), check == Check::is_same ? levels.at(number) : 0));
    }
    // Like steps go together, so that the branch on their kind is predicted.
    std::ranges::stable_sort(
        steps_, {}, [&](const Step& step) { return std::pair(levels[step.place], step.check); });
  }

  std::optional<std::uint32_t> failed_step(nb::handle model) const {
    std::vector<nb::object> found(1 + steps_.size() + tensors_.size());
    found[0] = nb::borrow(model);
    for (const Step& step : steps_) {
      if (!passes(step, found)) return step.place;
    }
    std::vector<PyObject*> tensors;
    tensors.reserve(tensors_.size());
    for (const Step& step : tensors_) tensors.push_back(found[step.subject].ptr());
    prefetch_tensors(tensors);
    for (const Step& step : tensors_) {
      if (!passes(step, found)) return step.place;
    }
    return std::nullopt;
  }

 private:
  struct Step {
    Check check;
    std::uint32_t place;
    std::uint32_t subject;
    std::uint64_t number;  ///< The operand, if that is one, so that it need not be fetched.
    nb::object operand;
  };

  static bool passes(const Step& step, std::vector<nb::object>& found) {
    PyObject* subject = found[step.subject].ptr();
    const auto keep = [&](nb::object value) {
      return (found[step.place] = std::move(value)).is_valid();
    };
    switch (step.check) {
      case Check::attributes:
        return keep(or_raise(nb::steal(PyObject_GenericGetDict(subject, nullptr))));
      case Check::item:
        return PyDict_Check(subject) && keep(item_of(subject, step.operand));
      case Check::lacks:
        return PyDict_Check(subject) && !item_of(subject, step.operand).is_valid();
      case Check::length:
        return has_length(subject, static_cast<Py_ssize_t>(step.number));
      case Check::keys:
        return PyDict_CheckExact(subject) && has_keys(subject, step.operand);
      case Check::type:
        return reinterpret_cast<std::uintptr_t>(Py_TYPE(subject)) == step.number;
      case Check::equals:
        return is_equal(subject, step.operand);
      case Check::is_same:
        return found[step.number].is(subject);
      case Check::tensor:
        return hash_kind(subject) == step.number;
    }
    return false;
  }

  std::vector<Step> steps_;  ///< By their distance from the model.
  std::vector<Step> tensors_;
};

}  // namespace

void bind_checklist(nb::module_& module) {
  nb::enum_<Check>(module, "Check")
      .value("attributes", Check::attributes)
      .value("item", Check::item)
      .value("lacks", Check::lacks)
      .value("length", Check::length)
      .value("keys", Check::keys)
      .value("type", Check::type)
      .value("equals", Check::equals)
      .value("is_same", Check::is_same)
      .value("tensor", Check::tensor);
  nb::class_<Checklist>(module, "Checklist")
      .def(nb::init<const std::vector<std::tuple<Check, std::uint32_t, nb::object>>&>())
      .def("failed_step", &Checklist::failed_step, nb::arg().none());
}

}  // namespace treadle::python
