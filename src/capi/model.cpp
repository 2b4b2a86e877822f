#include "treadle/model.hpp"

#include <array>
#include <vector>

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

static_assert(TREADLE_BOOL == static_cast<int>(last_type));

namespace treadle::capi {

/// A model's inputs or outputs as C sees them. It refers to their names.
class TensorInfos {
 public:
  explicit TensorInfos(std::span<const TensorInfo> infos) : entries_(infos.size()) {
    for (const TensorInfo& info : infos) {
      Entry& entry = entries_[list_.size()];
      for (std::size_t axis = 0; axis < info.shape.size(); ++axis) {
        entry.shape.at(axis) = info.shape[axis].size;
        entry.axis_names.at(axis) = info.shape[axis].name.c_str();
      }
      entry.info = {.struct_size = sizeof entry.info,
                    .name = info.name.c_str(),
                    .type = static_cast<std::int64_t>(info.type),
                    .rank = info.has_shape ? std::ssize(info.shape) : -1,
                    .shape = entry.shape.data(),
                    .axis_names = entry.axis_names.data()};
      list_.push_back(&entry.info);
    }
  }
  TensorInfos(const TensorInfos&) = delete;
  TensorInfos& operator=(const TensorInfos&) = delete;

  void write(const treadle_tensor_info* const*& list, std::size_t& count) const {
    list = list_.data();
    count = list_.size();
  }

 private:
  struct Entry {
    treadle_tensor_info info;
    std::array<std::int64_t, Dims::max_rank> shape;
    std::array<const char*, Dims::max_rank> axis_names;
  };

  std::vector<Entry> entries_;
  std::vector<const treadle_tensor_info*> list_;
};

}  // namespace treadle::capi

struct treadle_model {
  explicit treadle_model(Model loaded)
      : model(std::move(loaded)), inputs(model.inputs()), outputs(model.outputs()) {}

  Model model;
  TensorInfos inputs;
  TensorInfos outputs;
};

/// It holds all that a call needs, so that a call allocates no more than it does in C++.
struct treadle_session {
  explicit treadle_session(const Model& model)
      : session(model), inputs(model.inputs().size()), outputs(model.outputs().size()) {
    for (const TensorInfo& info : model.inputs())
      names.push_back(join("input \"", info.name, "\""));
  }

  Session session;
  std::vector<std::string> names;
  std::vector<ConstTensorView> inputs;
  std::vector<treadle_tensor> outputs;
};

namespace {

ModelOptions read_model_options(const treadle_model_options* given) {
  if (given == nullptr) return {};
  const treadle_model_options options = read_struct("options", given);
  return {.quantize = read_quantize(options.quantize),
          .fast_math = read_flag("fast_math", options.fast_math),
          .threads = read_thread_count("threads", options.threads)};
}

void check_whole_list(std::string_view name, const void* list, std::size_t count,
                      std::size_t expected) {
  if (count != expected) fail(name, "_count is ", count, ", expected the model's ", expected);
  if (list == nullptr && count > 0) fail(name, " is NULL, expected a list of ", count);
}

}  // namespace

treadle_status treadle_model_load(const char* path, const treadle_model_options* options,
                                  const treadle_context* context, treadle_model** model) {
  return create("model", model, [&] {
    return Model::load(&required("path", path), read_model_options(options), HostContext(context));
  });
}

treadle_status treadle_model_load_bytes(const void* file, size_t file_bytes,
                                        const treadle_model_options* options,
                                        const treadle_context* context, treadle_model** model) {
  return create("model", model, [&] {
    return Model::load(read_memory("file", file, file_bytes), read_model_options(options),
                       HostContext(context));
  });
}

void treadle_model_destroy(treadle_model* model) { delete model; }

treadle_status treadle_model_inputs(const treadle_model* model,
                                    const treadle_tensor_info* const** inputs, size_t* count) {
  return guarded([&] {
    required("model", model).inputs.write(required("inputs", inputs), required("count", count));
  });
}

treadle_status treadle_model_outputs(const treadle_model* model,
                                     const treadle_tensor_info* const** outputs, size_t* count) {
  return guarded([&] {
    required("model", model).outputs.write(required("outputs", outputs), required("count", count));
  });
}

treadle_status treadle_model_metadata(const treadle_model* model, const char* key,
                                      const char** value) {
  return guarded([&] {
    const auto& entries = required("model", model).model.metadata();
    const auto found = entries.find(&required("key", key));
    required("value", value) = found == entries.end() ? nullptr : found->second.c_str();
  });
}

treadle_status treadle_session_create(const treadle_model* model, treadle_session** session) {
  return create("session", session, [&] { return required("model", model).model; });
}

void treadle_session_destroy(treadle_session* session) { delete session; }

treadle_status treadle_session_grow_caches_in_place(treadle_session* session) {
  return guarded([&] { required("session", session).session.grow_caches_in_place(); });
}

treadle_status treadle_session_run(treadle_session* session, const treadle_tensor* const* inputs,
                                   size_t inputs_count, const treadle_tensor** outputs,
                                   size_t outputs_count, const treadle_context* context) {
  return guarded([&] {
    treadle_session& own = required("session", session);
    check_whole_list("inputs", inputs, inputs_count, own.inputs.size());
    check_whole_list("outputs", outputs, outputs_count, own.outputs.size());
    for (std::size_t i = 0; i < inputs_count; ++i) {
      own.inputs[i] = read_tensor(own.names[i], inputs[i], last_type);
    }
    const std::span results = own.session.run(own.inputs, HostContext(context));
    for (std::size_t i = 0; i < outputs_count; ++i) {
      const ConstTensorView& result = results[i];
      own.outputs[i] = {.struct_size = sizeof(treadle_tensor),
                        .data = const_cast<void*>(result.data),
                        .type = static_cast<std::int64_t>(result.type),
                        .rank = result.shape.rank(),
                        .shape = result.shape.begin(),
                        .strides = result.strides.begin()};
      outputs[i] = &own.outputs[i];
    }
  });
}
