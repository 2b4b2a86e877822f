// `treadle.load`. Python has checked the arrays' types, so they cross as plain buffers.
#include "treadle/model.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <cstring>
#include <deque>
#include <optional>
#include <vector>

#include "array.hpp"
#include "base/checks.hpp"
#include "bindings.hpp"
#include "call.hpp"
#include "signals.hpp"
#include "text.hpp"

namespace treadle::python {
namespace {

class HeldBuffer {
 public:
  HeldBuffer(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, flags) != 0) throw nb::python_error();
  }
  HeldBuffer(const HeldBuffer&) = delete;
  HeldBuffer& operator=(const HeldBuffer&) = delete;
  ~HeldBuffer() { PyBuffer_Release(&buffer_); }

  std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(buffer_.buf), static_cast<std::size_t>(buffer_.len)};
  }

  /// Of an aligned array.
  ConstTensorView view(DataType type) const {
    if (buffer_.itemsize != element_bytes(type))
      fail("an input has elements of ", buffer_.itemsize, " bytes, expected ", type);
    const auto rank = static_cast<std::size_t>(buffer_.ndim);
    Dims strides(std::span(buffer_.strides, rank));
    for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] /= buffer_.itemsize;
    return {buffer_.buf, type, Dims(std::span(buffer_.shape, rank)), strides};
  }

 private:
  Py_buffer buffer_{};
};

nb::list described(std::span<const TensorInfo> infos) {
  nb::list all;
  for (const TensorInfo& info : infos) {
    nb::list shape;
    for (const TensorInfo::Axis& axis : info.shape) {
      shape.append(axis.size >= 0      ? nb::int_(axis.size)
                   : axis.name.empty() ? nb::none()
                                       : as_text(axis.name));
    }
    all.append(nb::make_tuple(as_text(info.name), text(info.type),
                              info.has_shape ? nb::object(nb::tuple(shape)) : nb::none()));
  }
  return all;
}

/// It is read-only, since it shares its memory with the steps before and after it.
nb::object cache_array(const ConstTensorView& cache, const std::shared_ptr<const void>& memory,
                       nb::handle view) {
  using Held = std::shared_ptr<const void>;
  const nb::capsule owner(new Held(memory),
                          [](void* held) noexcept { delete static_cast<Held*>(held); });
  Dims strides = cache.strides;
  for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] *= element_bytes(cache.type);
  const nb::ndarray<nb::memview, const std::uint8_t> bytes(
      cache.data, {static_cast<std::size_t>(cache.shape[0] * strides[0])}, owner);
  return view(as_tuple(cache.shape), traits_of(cache.type).name, bytes, as_tuple(strides));
}

class BoundModel {
 public:
  explicit BoundModel(Model model) : model_(std::move(model)) {}
  BoundModel(BoundModel&&) = default;

  nb::list inputs() const { return described(model_.inputs()); }
  nb::list outputs() const { return described(model_.outputs()); }
  nb::dict metadata() const {
    const nb::dict all;
    for (const auto& [key, value] : model_.metadata()) all[as_text(key)] = as_text(value);
    return all;
  }

  /// `allocate(shape, type)` makes an array, and `view(shape, type, bytes, strides)` one on those.
  nb::list execute(const nb::list& arrays, nb::handle allocate, nb::handle view) {
    SessionLoan call(*this, arrays);
    std::span<const ConstTensorView> outputs;
    run("model", nb::none(), [&](const Context&) { outputs = call.session.run(call.inputs); });
    nb::list results;
    for (const ConstTensorView& output : outputs) {
      if (const auto memory = call.session.cache_memory(results.size())) {
        results.append(cache_array(output, memory, view));
        continue;
      }
      const nb::object array = allocate(as_tuple(output.shape), traits_of(output.type).name);
      const HeldBuffer target(array, PyBUF_WRITABLE);
      std::memcpy(target.bytes().data(), output.data, target.bytes().size());
      results.append(array);
    }
    return results;
  }

  nb::list profile(const nb::list& arrays) {
    SessionLoan call(*this, arrays);
    std::vector<StepTime> times;
    run("model", nb::none(), [&](const Context&) { times = call.session.profile(call.inputs); });
    nb::list steps;
    for (const StepTime& time : times) {
      steps.append(nb::make_tuple(as_text(time.label), time.operation, time.kernel,
                                  as_tuple(time.shape), time.seconds));
    }
    return steps;
  }

 private:
  /// An idle session, and the inputs of one call.
  struct SessionLoan {
    SessionLoan(BoundModel& lender, const nb::list& arrays)
        : owner(lender), session(lender.take_session()) {
      const std::span<const TensorInfo> infos = owner.model_.inputs();
      for (std::size_t i = 0; i < std::min(arrays.size(), infos.size()); ++i) {
        inputs.push_back(buffers.emplace_back(arrays[i], PyBUF_STRIDES).view(infos[i].type));
      }
    }
    SessionLoan(const SessionLoan&) = delete;
    SessionLoan& operator=(const SessionLoan&) = delete;
    ~SessionLoan() { owner.idle_.push_back(std::move(session)); }

    BoundModel& owner;
    Session session;
    std::deque<HeldBuffer> buffers;
    std::vector<ConstTensorView> inputs;
  };

  Session take_session() {
    if (idle_.empty()) {
      idle_.emplace_back(model_).set_interruption(check_signals);
      idle_.back().grow_caches_in_place();
    }
    Session session = std::move(idle_.back());
    idle_.pop_back();
    return session;
  }

  Model model_;
  std::vector<Session> idle_;  ///< Guarded by the GIL.
};

template <class Source>
BoundModel load_from(const Source& source, nb::handle quantize, bool fast_math,
                     nb::handle threads) {
  const ModelOptions options{parse_quantize(quantize), fast_math, parse_threads(threads).threads};
  const nb::gil_scoped_release unlocked;
  return BoundModel(Model::load(source, options));
}

BoundModel load_file(const std::filesystem::path& path, nb::handle quantize, bool fast_math,
                     nb::handle threads) {
  return load_from(path, quantize, fast_math, threads);
}

BoundModel load_bytes(nb::handle bytes, nb::handle quantize, bool fast_math, nb::handle threads) {
  return load_from(HeldBuffer(bytes, PyBUF_SIMPLE).bytes(), quantize, fast_math, threads);
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<BoundModel>(module, "Model")
      .def("inputs", &BoundModel::inputs)
      .def("outputs", &BoundModel::outputs)
      .def("metadata", &BoundModel::metadata)
      .def("run", &BoundModel::execute)
      .def("profile", &BoundModel::profile);
  define(module, "load_file", load_file);
  define(module, "load_bytes", load_bytes);
}

}  // namespace treadle::python
