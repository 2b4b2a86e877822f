#include "treadle/model.hpp"

#include "model/loaded.hpp"
#include "onnx/weights.hpp"
#include "runtime/executor.hpp"

namespace treadle {
namespace {

template <class Load>
auto loading(const std::string& what, const ModelOptions& options, const Load& load) {
  check_option("quantize", options.quantize);
  check_size("threads", options.threads);
  try {
    return load();
  } catch (const Error& error) {
    fail("cannot load ", what, ": ", error.what());
  }
}

}  // namespace

Context Model::Loaded::context_for(const Context& given) const {
  int threads = given.threads != 0 ? given.threads : options.threads;
  if (threads == 0 && given.executor == nullptr && worker_count() > cpus) threads = cpus;
  return {.executor = given.executor, .threads = threads};
}

Model::Loaded::Loaded(std::string_view bytes, onnx::WeightReader&& weights,
                      const ModelOptions& given, const Context& context)
    : options(given),
      cpus(usable_cpus()),
      script(onnx::proto::Model(bytes), weights),
      segments(script, given) {
  rehearse(context);
  weights.finish(context_for(context));
}

void Model::Loaded::rehearse(const Context& context) {
  std::vector<Dims> shapes;
  std::vector<Index> symbols;
  bool is_guess = false;
  for (const TensorInfo& input : script.inputs) {
    if (!input.has_shape) return;
    for (const TensorInfo::Axis& axis : input.shape) {
      constexpr Index usual_size = 64;
      symbols.push_back(axis.size < 0 ? usual_size : axis.size);
      is_guess |= axis.size < 0;
    }
    shapes.emplace_back(std::span(symbols).last(input.shape.size()));
  }
  try {
    segments.first(shapes, symbols, context_for(context));
  } catch (const graph::Unsupported&) {
    throw;
  } catch (const Error&) {
    if (!is_guess) throw;
  }
}

Model Model::load(const std::filesystem::path& path, const ModelOptions& options,
                  const Context& context) {
  const auto file = std::make_shared<const File>(path);
  return loading(path.string(), options, [&] {
    const File::Mapping mapping = file->map();
    return Model(std::make_shared<Loaded>(mapping.bytes, onnx::WeightReader(mapping.bytes, file),
                                          options, context));
  });
}

Model Model::load(std::span<const std::byte> bytes, const ModelOptions& options,
                  const Context& context) {
  return loading("the model", options, [&] {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return Model(
        std::make_shared<Loaded>(text, onnx::WeightReader(text, nullptr), options, context));
  });
}

std::span<const TensorInfo> Model::inputs() const { return loaded_->script.inputs; }
std::span<const TensorInfo> Model::outputs() const { return loaded_->script.outputs; }
const std::map<std::string, std::string>& Model::metadata() const {
  return loaded_->script.metadata;
}

}  // namespace treadle
