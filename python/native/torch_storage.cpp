#include "torch_storage.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "array.hpp"
#include "array_types.hpp"
#include "bindings.hpp"
#include "platform/loaded_library.hpp"

namespace treadle::python {
namespace {

/// The start of `c10::StorageImpl`. `connect_torch` and its caller try each field of this and of
/// the two below on a tensor of their own first. Only `materialize` is ever written.
struct StorageHead {
  const void* virtual_table;
  std::uint32_t uses;
  const void* data;
  const void* deleter;
  const void* context;
  std::array<std::uint64_t, 3> device_size_and_flags;
  /// PyTorch's hook for the next request of a writable pointer. It is cleared after that.
  void (*materialize)(StorageHead*);
};

/// The start of `c10::TensorImpl`.
struct TensorHead {
  const void* virtual_table;
  std::uint32_t uses;
  StorageHead* storage;
  const char* autograd_state;
  const void* names;
  const char* version_counter;
};

/// The start of `THPVariable`. The address of `tensor` is a handle of PyTorch's C interface.
struct TensorObject {
  PyObject head;
  const TensorHead* tensor;
};

/// Functions of PyTorch's stable C interface. All but the constants return 0 for success.
struct Shim {
  using Handle = const void*;

  std::int32_t (*get_dim)(Handle, std::int64_t*);
  std::int32_t (*get_sizes)(Handle, std::int64_t**);
  std::int32_t (*get_strides)(Handle, std::int64_t**);
  std::int32_t (*get_storage_size)(Handle, std::int64_t*);
  std::int32_t (*get_dtype)(Handle, std::int32_t*);
  std::int32_t (*get_device_type)(Handle, std::int32_t*);
  std::int32_t (*get_const_data_ptr)(Handle, void**);
  std::int32_t (*get_mutable_data_ptr)(Handle, void**);
  std::int32_t (*new_tensor_handle)(Handle, Handle*);
  std::int32_t (*delete_tensor_object)(Handle);
  std::int32_t (*call_dispatcher)(const char* name, const char* overload, Handle* stack);
  std::array<std::int32_t, float_type_count> types;
  std::int32_t cpu;
};

/// Written under the GIL.
struct Connection {
  PyTypeObject* tensor_type = nullptr;
  Shim shim{};
  const void* copy_on_write_deleter = nullptr;
  void (*materialize)(StorageHead*) = nullptr;
  std::uint64_t marks_set = 0;
};

Connection& connection() {
  static Connection state;
  return state;
}

bool load_shim(const char* path, Shim& shim) {
  const LoadedLibrary library(path);
  const auto load = [&](auto*& function, const char* name) { return library.find(function, name); };
  const auto load_constant = [&load](std::int32_t& constant, const char* name) {
    std::int32_t (*get)() = nullptr;
    if (load(get, name)) constant = get();
    return get != nullptr;
  };
  for (std::size_t i = 0; i < array_types.size(); ++i) {
    if (!load_constant(shim.types[i], array_types[i].torch_constant)) return false;
  }
  return load(shim.get_dim, "aoti_torch_get_dim") && load(shim.get_sizes, "aoti_torch_get_sizes") &&
         load(shim.get_strides, "aoti_torch_get_strides") &&
         load(shim.get_storage_size, "aoti_torch_get_storage_size") &&
         load(shim.get_dtype, "aoti_torch_get_dtype") &&
         load(shim.get_device_type, "aoti_torch_get_device_type") &&
         load(shim.get_const_data_ptr, "torch_get_const_data_ptr") &&
         load(shim.get_mutable_data_ptr, "torch_get_mutable_data_ptr") &&
         load(shim.new_tensor_handle, "aoti_torch_new_tensor_handle") &&
         load(shim.delete_tensor_object, "aoti_torch_delete_tensor_object") &&
         load(shim.call_dispatcher, "aoti_torch_call_dispatcher") &&
         load_constant(shim.cpu, "aoti_torch_device_type_cpu");
}

const TensorObject& as_tensor(nb::handle tensor) {
  return *reinterpret_cast<const TensorObject*>(tensor.ptr());
}

const TensorHead* tensor_head(nb::handle object) {
  PyTypeObject* type = connection().tensor_type;
  const bool is_tensor = type != nullptr && PyObject_TypeCheck(object.ptr(), type) != 0;
  return is_tensor ? as_tensor(object).tensor : nullptr;
}

StorageHead* storage_head(nb::handle object) {
  const TensorHead* tensor = tensor_head(object);
  return tensor != nullptr ? tensor->storage : nullptr;
}

bool is_copy_on_write(const StorageHead* storage) {
  return storage != nullptr && storage->deleter == connection().copy_on_write_deleter;
}

/// Held while a mark is set or cleared.
std::recursive_mutex& marking() {
  static std::recursive_mutex mutex;
  return mutex;
}

/// `torch._lazy_clone` releases the GIL. A write that began then would find the clone alive, and
/// move the storage from under its readers.
bool clone_lazily_and_drop(nb::handle tensor) {
  const Shim& shim = connection().shim;
  Shim::Handle stack = nullptr;
  return shim.new_tensor_handle(&as_tensor(tensor).tensor, &stack) == 0 &&
         shim.call_dispatcher("aten::_lazy_clone", "", &stack) == 0 &&
         shim.delete_tensor_object(stack) == 0;
}

/// PyTorch's own hook aborts if two threads enter it together, and fails on a storage that has been
/// resized since it was marked.
void materialize_safely(StorageHead* storage) {
  const std::scoped_lock lock(marking());
  if (is_copy_on_write(storage)) connection().materialize(storage);
}

/// `probe` is a new tensor, and the addresses are those that PyTorch gives for its parts.
bool connect_torch(const char* library, nb::handle probe, std::uintptr_t tensor_address,
                   std::uintptr_t storage_address, std::uintptr_t data_address) {
  const auto is_at = [](const void* part, std::uintptr_t address) {
    return reinterpret_cast<std::uintptr_t>(part) == address;
  };
  const TensorHead* tensor = as_tensor(probe).tensor;
  if (!is_at(tensor, tensor_address) || !is_at(tensor->storage, storage_address)) return false;
  const StorageHead& storage = *tensor->storage;
  if (!is_at(storage.data, data_address) || !is_at(storage.context, data_address)) return false;
  const void* plain_deleter = storage.deleter;
  if (storage.materialize != nullptr) return false;
  if (!load_shim(library, connection().shim) || !clone_lazily_and_drop(probe)) return false;
  if (storage.deleter == plain_deleter || storage.materialize == nullptr) return false;
  connection().materialize = storage.materialize;
  connection().copy_on_write_deleter = storage.deleter;
  connection().tensor_type = Py_TYPE(probe.ptr());
  return true;
}

/// Not if it has borrowed the memory, from a file, another process or another library.
bool owns_memory(nb::handle tensor) {
  const StorageHead* storage = storage_head(tensor);
  return storage != nullptr && (storage->context == storage->data || is_copy_on_write(storage));
}

/// The references in C++ to the storage that these tensors share, then to each of them.
std::vector<std::uint32_t> use_counts(const nb::list& tensors) {
  std::vector<std::uint32_t> counts;
  for (const nb::handle tensor : tensors) {
    if (storage_head(tensor) == nullptr) throw nb::type_error("expected tensors with a storage");
    if (counts.empty()) counts.push_back(storage_head(tensor)->uses);
    counts.push_back(tensor_head(tensor)->uses);
  }
  return counts;
}

/// Unless the counts have changed: an operator that began since may have its pointer already.
bool mark(const nb::list& holders, const std::vector<std::uint32_t>& counts) {
  if (use_counts(holders) != counts || !owns_memory(holders[0])) return false;
  ++connection().marks_set;
  const std::scoped_lock lock(marking());
  const nb::handle tensor = items_of(holders)[0];
  if (!is_marked(tensor)) {
    void* data = nullptr;  // Asking for it clears a hook that a resize has left behind.
    const auto get_data = connection().shim.get_mutable_data_ptr;
    if (get_data(&as_tensor(tensor).tensor, &data) != 0 || !clone_lazily_and_drop(tensor)) {
      return false;
    }
  }
  storage_head(tensor)->materialize = &materialize_safely;
  return true;
}

}  // namespace

const void* storage_of(nb::handle object) { return storage_head(object); }

bool is_marked(nb::handle object) {
  const StorageHead* storage = storage_head(object);
  // A writer drops the hook after its turn, by when the storage may have been marked again.
  return is_copy_on_write(storage) && storage->materialize != nullptr;
}

std::span<std::byte> marked_storage(nb::handle object) {
  std::int64_t bytes = 0;
  if (!is_marked(object) ||
      connection().shim.get_storage_size(&as_tensor(object).tensor, &bytes) != 0) {
    return {};
  }
  return {static_cast<std::byte*>(const_cast<void*>(storage_head(object)->data)),
          static_cast<std::size_t>(bytes)};
}

void lock_mark(nb::handle tensor) {
  if (is_marked(tensor)) storage_head(tensor)->materialize = &materialize_safely;
}

bool describe_marked(nb::handle object, nb::dlpack::dltensor& described) {
  if (!is_marked(object)) return false;
  const Shim& shim = connection().shim;
  const Shim::Handle handle = &as_tensor(object).tensor;
  std::int32_t type = 0;
  std::int32_t device = 0;
  std::int64_t rank = 0;
  if (shim.get_dtype(handle, &type) != 0 || shim.get_device_type(handle, &device) != 0 ||
      device != shim.cpu || shim.get_dim(handle, &rank) != 0 ||
      shim.get_sizes(handle, &described.shape) != 0 ||
      shim.get_strides(handle, &described.strides) != 0 ||
      shim.get_const_data_ptr(handle, &described.data) != 0) {
    return false;
  }
  const auto* known = std::ranges::find(shim.types, type);
  if (known == shim.types.end()) return false;
  described.device = {.device_type = nb::device::cpu::value};
  described.ndim = static_cast<std::int32_t>(rank);
  described.dtype = array_types[known - shim.types.begin()].dlpack;
  described.byte_offset = 0;
  return true;
}

std::uint64_t marks_set() { return connection().marks_set; }

void prefetch_tensors(std::span<PyObject* const> tensors) {
  for (const PyObject* object : tensors) __builtin_prefetch(object + 1);
  for (PyObject* object : tensors) {
    const auto* head = reinterpret_cast<const char*>(tensor_head(object));
    if (head == nullptr) continue;
    for (const int offset : {0, 64, 128, 176}) __builtin_prefetch(head + offset);
  }
  for (PyObject* object : tensors) {
    const TensorHead* head = tensor_head(object);
    if (head == nullptr || head->storage == nullptr) continue;
    __builtin_prefetch(&head->storage->deleter);
    __builtin_prefetch(head->autograd_state);
    __builtin_prefetch(head->version_counter);
  }
}

void bind_torch_storage(nb::module_& module) {
  module.def("connect_torch", &connect_torch);
  module.def("disconnect_torch", [] { connection().tensor_type = nullptr; });
  module.def("storage_address", [](nb::handle tensor) {
    return reinterpret_cast<std::uintptr_t>(storage_of(tensor));
  });
  module.def("owns_memory", &owns_memory);
  module.def("use_counts", &use_counts);
  module.def("mark", &mark);
  module.def("is_marked", &is_marked);
}

}  // namespace treadle::python
