#include "array.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "array_types.hpp"
#include "bindings.hpp"
#include "graph/strides.hpp"
#include "torch_storage.hpp"
#include "treadle/error.hpp"

namespace treadle::python {
namespace {

/// DLPack's `DLPackExchangeAPI`, as far as the one function that is needed. A type offers it to
/// describe its arrays with no Python call and no allocation.
struct ExchangeTable {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* previous_table;
  std::array<void (*)(), 3> owning_functions;
  int (*describe)(void* object, nb::dlpack::dltensor* tensor);
};

const ExchangeTable* find_exchange_table(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return table->major_version == 1 && table->describe != nullptr ? table : nullptr;
}

/// What an array's type offers.
struct Producer {
  PyObject* type = nullptr;
  const ExchangeTable* table = nullptr;
  bool is_numpy = false;
  bool is_torch = false;
  bool is_plain_torch = false;  ///< Not a subclass.
};

/// Remembers the last few types, since looking for a missing attribute is slow.
Producer producer_of(nb::handle object) {
  static std::array<Producer, 8> known;
  static std::size_t oldest = 0;
  const nb::handle type = object.type();
  const auto* found = std::ranges::find(known, type.ptr(), &Producer::type);
  if (found != known.end()) return *found;

  const bool is_torch = nb::hasattr(type, "resolve_neg");
  const Producer producer{
      .type = type.inc_ref().ptr(),
      .table = find_exchange_table(type),
      .is_numpy = nb::isinstance(object, nb::module_::import_("numpy").attr("ndarray")),
      .is_torch = is_torch,
      .is_plain_torch = is_torch && type.is(nb::module_::import_("torch").attr("Tensor"))};
  nb::handle(std::exchange(known[oldest++ % known.size()], producer).type).dec_ref();
  return producer;
}

/// NumPy has no bf16 of its own, and cannot export the one that ml_dtypes adds.
bool is_numpy_bf16(nb::handle object) {
  static const nb::handle dtype = intern("dtype");
  static const nb::handle type = intern("type");
  if (!producer_of(object).is_numpy) return false;
  const nb::object scalar = object.attr(dtype).attr(type);
  return std::string_view(reinterpret_cast<PyTypeObject*>(scalar.ptr())->tp_name)
      .ends_with("bfloat16");
}

/// PyTorch can hold a tensor's sign in a flag, which DLPack leaves out.
bool is_negated(nb::handle object) {
  static const nb::handle is_neg = intern("is_neg");
  return producer_of(object).is_torch && object.attr(is_neg)().ptr() == Py_True;
}

void count_write(nb::handle tensor) {
  nb::module_::import_("torch.autograd.graph").attr("increment_version")(tensor);
}

[[noreturn]] void refuse(const char* name, const std::string& fault) {
  throw Error(name + (" " + fault));
}

[[noreturn]] void refuse_misaligned(const char* name) {
  refuse(name, "is not aligned, expected an address that is a multiple of its element's size");
}

[[noreturn]] void refuse_type(nb::handle object, const char* name,
                              Array::Types types = Array::Types::floats) {
  std::string kind = nb::inst_name(object).c_str();
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  if (!dtype.is_none()) kind.append(" of ").append(nb::str(nb::handle(dtype)).c_str());
  const char* expected = types == Array::Types::floats ? "float32, bfloat16 or float16"
                                                       : "a type such as float32, int64 or bool";
  throw nb::type_error((name + (" is " + kind) + ", expected an array of " + expected).c_str());
}

nb::dlpack::dltensor describe(const ExchangeTable& table, nb::handle object, const char* name) {
  nb::dlpack::dltensor tensor;
  if (table.describe(object.ptr(), &tensor) != 0) {
    PyErr_Clear();
    refuse(name, "cannot be described by DLPack, expected a dense array on the CPU");
  }
  return tensor;
}

Dims shape_of(const nb::dlpack::dltensor& tensor) {
  return Dims(std::span<const Index>(tensor.shape, static_cast<std::size_t>(tensor.ndim)));
}

Dims strides_of(const nb::dlpack::dltensor& tensor, const Dims& shape) {
  if (tensor.strides == nullptr) return dense_strides(shape);
  return Dims(std::span<const Index>(tensor.strides, static_cast<std::size_t>(tensor.ndim)));
}

std::optional<DataType> type_of(nb::dlpack::dtype given, Array::Types types) {
  for (const ArrayType& known : array_types) {
    if (known.dlpack == given) return known.type;
  }
  for (const auto& [type, dlpack] : program_types) {
    if (dlpack == given && types == Array::Types::all) return type;
  }
  return std::nullopt;
}

TensorView view_of(const nb::dlpack::dltensor& tensor, nb::handle object, const char* name,
                   Array::Types types) {
  if (tensor.device.device_type != nb::device::cpu::value) {
    refuse(name, "is on another device, expected the CPU");
  }
  const std::optional<DataType> type = type_of(tensor.dtype, types);
  if (!type) refuse_type(object, name, types);
  if (tensor.ndim > Dims::max_rank) {
    refuse(name, "has " + std::to_string(tensor.ndim) + " axes, expected at most " +
                     std::to_string(Dims::max_rank));
  }
  const Dims shape = shape_of(tensor);
  if (tensor.data == nullptr && std::ranges::find(shape, 0) == shape.end()) {
    refuse(name, "has no memory, expected a dense array");
  }
  void* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  return {data, *type, shape, strides_of(tensor, shape)};
}

bool is_aligned(const TensorView& view) {
  const Index size = element_bytes(view.type);
  return (reinterpret_cast<std::uintptr_t>(view.data) & (size - 1)) == 0;
}

bool leading_axes_merge(const TensorView& view) {
  int inner = -1;
  for (int axis = view.shape.rank() - 2; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (inner >= 0 && view.strides[axis] != view.strides[inner] * view.shape[inner]) return false;
    inner = axis;
  }
  return true;
}

nb::object dense_copy(nb::handle object) {
  const Producer producer = producer_of(object);
  if (producer.is_torch) {
    const nb::object format = nb::module_::import_("torch").attr("contiguous_format");
    return object.attr("clone")(nb::arg("memory_format") = format);
  }
  if (producer.is_numpy) return object.attr("copy")();
  return nb::module_::import_("numpy").attr("from_dlpack")(object).attr("copy")();
}

/// A target that makes dense arrays with `function(sizes, strides, dtype)`.
struct Allocator {
  nb::object operator()(const Dims& shape) const {
    // As in PyTorch, an empty axis counts as one element in the strides.
    Dims filled = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) filled[axis] = std::max<Index>(shape[axis], 1);
    const Dims strides =
        channels_last ? graph::channels_last_strides(filled) : dense_strides(filled);
    return function(as_tuple(shape), as_tuple(strides), dtype);
  }

  nb::object function;
  nb::object dtype;
  bool channels_last = false;
};

}  // namespace

nb::handle intern(const char* name) { return PyUnicode_InternFromString(name); }

nb::tuple as_tuple(const Dims& values) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(values.rank()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < values.rank(); ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(values[axis]).release().ptr());
  }
  return tuple;
}

const void* hash_layout(nb::handle tensor, std::uint64_t& hash) {
  const ExchangeTable* table = producer_of(tensor).table;
  nb::dlpack::dltensor described;
  if (!describe_marked(tensor, described) &&
      (table == nullptr || table->describe(tensor.ptr(), &described) != 0)) {
    PyErr_Clear();
    described = {};
  }
  for (const int word : {described.device.device_type, int{described.dtype.code},
                         int{described.dtype.bits}, described.ndim}) {
    mix(hash, static_cast<std::uint64_t>(word));
  }
  for (int axis = 0; axis < described.ndim; ++axis) {
    mix(hash, static_cast<std::uint64_t>(described.shape[axis]));
    if (described.strides != nullptr)
      mix(hash, static_cast<std::uint64_t>(described.strides[axis]));
  }
  return static_cast<std::byte*>(described.data) + described.byte_offset;
}

std::uint64_t hash_kind(nb::handle tensor) {
  std::uint64_t hash = 0;
  mix_address(hash, tensor.type().ptr());
  if (hash_layout(tensor, hash) == nullptr) return 0;
  mix(hash, requires_grad(tensor) ? 1 : 0);
  return hash;
}

bool requires_grad(nb::handle tensor) {
  static const nb::handle name = intern("requires_grad");
  return nb::getattr(tensor, name).ptr() == Py_True;
}

bool is_plain_tensor(nb::handle object) {
  return producer_of(object).is_plain_torch && !requires_grad(object);
}

nb::object allocate(nb::handle target, const Dims& shape) {
  if (nb::isinstance<Allocator>(target)) return (*nb::inst_ptr<Allocator>(target))(shape);
  nb::object array = nb::steal(PyObject_CallObject(target.ptr(), as_tuple(shape).ptr()));
  if (!array.is_valid()) throw nb::python_error();
  return array;
}

Array::Array(nb::object object, const char* name, Access access, Types types)
    : object_(std::move(object)) {
  if (object_.is_none()) return;
  if (!import_by_exchange_table(name, access, types)) import_by_nanobind(name, access, types);
  if (access == Access::write && !is_aligned(view_)) refuse_misaligned(name);
}

bool Array::import_by_exchange_table(const char* name, Access access, Types types) {
  const ExchangeTable* table = producer_of(object_).table;
  if (table == nullptr) return false;
  nb::dlpack::dltensor tensor;
  if (access == Access::write || !describe_marked(object_, tensor)) {
    tensor = describe(*table, object_, name);
  }
  view_ = view_of(tensor, object_, name, types);
  return true;
}

void Array::import_by_nanobind(const char* name, Access access, Types types) {
  const bool as_bits = is_numpy_bf16(object_);
  const nb::object source = as_bits ? object_.attr("view")("uint16") : object_;
  nb::ndarray<> writable;
  if (access == Access::write && nb::try_cast(source, writable, false)) {
    export_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(source, export_, false)) {
    refuse_type(object_, name, types);
  } else if (access == Access::write) {
    refuse(name, "is read-only, expected a writable array");
  }
  // A view's constness comes from its use: only `output` hands this pointer on for writing.
  view_ = view_of({.data = const_cast<void*>(export_.data()),
                   .device = {.device_type = export_.device_type()},
                   .ndim = static_cast<std::int32_t>(export_.ndim()),
                   .dtype = as_bits ? array_type(DataType::bf16).dlpack : export_.dtype(),
                   .shape = const_cast<Index*>(export_.shape_ptr()),
                   .strides = const_cast<Index*>(export_.stride_ptr())},
                  object_, name, types);
}

Array Array::input(nb::handle object, const char* name, Types types) {
  const bool negated = !object.is_none() && is_negated(object);
  Array array(negated ? object.attr("resolve_neg")() : nb::borrow(object), name, Access::read,
              types);
  if (!is_aligned(array.view())) array = stored(dense_copy(object), name, types);
  return array;
}

Array Array::stored(nb::handle object, const char* name, Types types) {
  return {nb::borrow(object), name, Access::read, types};
}

Array Array::integers(nb::handle object, const char* name) {
  Array array(nb::none(), name, Access::write);
  const auto values = nb::cast<nb::ndarray<nb::numpy>>(object, false);
  const bool is_signed = values.dtype() == nb::dtype<std::int8_t>();
  if (!is_signed && values.dtype() != nb::dtype<std::uint8_t>()) refuse(name, "is not of bytes");
  array.object_ = nb::borrow(object);
  array.view_ = {values.data(), is_signed ? DataType::s8 : DataType::u8,
                 Dims(std::span(values.shape_ptr(), values.ndim())),
                 Dims(std::span(values.stride_ptr(), values.ndim()))};
  return array;
}

Array Array::rows(nb::handle object, const char* name) {
  Array array = input(object, name);
  if (!leading_axes_merge(array.view())) array = input(dense_copy(object), name);
  return array;
}

Array Array::output(nb::handle target, const char* name, const Dims& shape, Types types) {
  if (PyCallable_Check(target.ptr()) != 0)
    return {allocate(target, shape), name, Access::write, types};
  if (!target.is_none() && is_negated(target)) {
    refuse(name, "is a negated view, expected a plain tensor");
  }
  Array array(nb::borrow(target), name, Access::write, types);
  if (!target.is_none() && producer_of(target).is_torch) count_write(target);
  return array;
}

Bytes::Bytes(nb::object object, const char* name) : object_(std::move(object)) {
  if (object_.is_none()) return;
  if (const ExchangeTable* table = producer_of(object_).table) {
    const nb::dlpack::dltensor tensor = describe(*table, object_, name);
    if (tensor.device.device_type == nb::device::cpu::value && tensor.data != nullptr &&
        tensor.dtype == nb::dtype<std::uint8_t>() && tensor.ndim == 1 &&
        (tensor.strides == nullptr || tensor.strides[0] == 1)) {
      span_ = {static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
               static_cast<std::size_t>(tensor.shape[0])};
      return;
    }
  } else if (nb::try_cast(object_, export_, false)) {
    span_ = std::as_writable_bytes(std::span(export_.data(), export_.size()));
    return;
  }
  refuse(name, std::string("is ") + nb::inst_name(object_).c_str() + ", expected contiguous bytes");
}

Dims with_features(Dims shape, Index count) {
  if (shape.rank() == 0) return {count};
  shape[shape.rank() - 1] = count;
  return shape;
}

void bind_array(nb::module_& module) {
  nb::enum_<DataType> types(module, "DataType");
  for (const ArrayType& known : array_types) types.value(traits_of(known.type).name, known.type);
  for (const auto& [type, dlpack] : program_types) types.value(traits_of(type).name, type);
  nb::class_<Allocator>(module, "Allocator")
      .def(nb::init<nb::object, nb::object>())
      .def(nb::init<nb::object, nb::object, bool>())
      .def("__call__", [](const Allocator& self, const nb::args& sizes) {
        return self(Dims(nb::cast<std::vector<Index>>(sizes)));
      });
  module.def(
      "data_type",
      [](nb::handle array, const char* name) {
        if (array.is_none()) refuse_type(array, name);
        return Array::stored(array, name).view().type;
      },
      nb::arg().none(), nb::arg());
}

}  // namespace treadle::python
