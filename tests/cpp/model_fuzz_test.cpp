// Damages small valid models. Each must then be refused, or run and give the same answer twice.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <limits>
#include <sstream>

#include "base/checks.hpp"
#include "onnx_writer.hpp"
#include "support/allocations.hpp"
#include "support/suite.hpp"
#include "treadle/error.hpp"

// The linker sends the library's calls here, since large tensors do not come from `operator new`.
extern "C" void* __real_mmap(void*, std::size_t, int, int, int, off_t);
extern "C" void* __wrap_mmap(void* address, std::size_t bytes, int access, int flags, int file,
                             off_t offset) {
  if (bytes <= treadle::test::largest_allocation) {
    return __real_mmap(address, bytes, access, flags, file, offset);
  }
  errno = ENOMEM;
  return MAP_FAILED;
}

namespace treadle::test::onnx {
namespace {

/// A file may ask for a tensor of any size. Refusing the large ones bounds the time too.
class BoundedMemory {
 public:
  BoundedMemory() { largest_allocation = 8 << 20; }
  BoundedMemory(const BoundedMemory&) = delete;
  BoundedMemory& operator=(const BoundedMemory&) = delete;
  ~BoundedMemory() { largest_allocation = SIZE_MAX; }
};

Field weight(const std::string& name, const Integers& shape) {
  return floats(name, shape, Random(1).values(checked_elements(name, Dims(shape))));
}

Message image_network() {
  const Field window = ints_attribute("kernel_shape", {2, 2});
  const Field strides = ints_attribute("strides", {2, 1});
  const Field pads = ints_attribute("pads", {1, 1, 1, 1});
  const Field dilations = ints_attribute("dilations", {1, 1});
  return model({input("x", {"n", "2", "h", "6"}), weight("w", {4, 1, 3, 3}), weight("b", {4}),
                weight("v", {4, 2, 2, 2}), floats("ones", {4}, {1, 1, 1, 1}),
                node("Conv", {"x", "w", "b"}, {"c"}, {int_attribute("group", 2), pads, dilations}),
                node("BatchNormalization", {"c", "b", "b", "b", "ones"}, {"normal"}),
                node("Relu", {"normal"}, {"r"}),
                node("MaxPool", {"r"}, {"p"}, {window, strides, int_attribute("ceil_mode", 1)}),
                node("AveragePool", {"p"}, {"q"}, {window, pads, dilations}),
                node("ConvTranspose", {"q", "v"}, {"t"}, {strides, pads, dilations}),
                node("GlobalAveragePool", {"t"}, {"y"}), output("y"), output("p")});
}

Message resampling() {
  return model(
      {input("x", {"1", "4", "h", "w"}), floats("scales", {4}, {1, 1, 2, 1.5}),
       integers("pads", {0, 0, 1, 0, 0, 0, 0, 1}), integers("sizes", {1, 4, 4, 6}),
       weight("g", {4}), node("Resize", {"x", "", "scales"}, {"large"}),
       node("Pad", {"large", "pads"}, {"padded"}, {string_attribute("mode", "reflect")}),
       node("Resize", {"padded", "", "", "sizes"}, {"even"}, {string_attribute("mode", "linear")}),
       node("InstanceNormalization", {"even", "g", "g"}, {"normal"}),
       node("DepthToSpace", {"normal"}, {"y"}, {int_attribute("blocksize", 2)}), output("y")});
}

Message attention() {
  return model({input("ids", {"n", "length"}, Type::s64), weight("table", {5, 8}),
                weight("w", {8, 8}), weight("g", {8}), integers("heads", {0, 0, 2, 4}),
                node("Gather", {"table", "ids"}, {"x"}, {int_attribute("axis", 0)}),
                node("LayerNormalization", {"x", "g", "g"}, {"normal"},
                     {int_attribute("axis", -1), float_attribute("epsilon", 1e-5F)}),
                node("MatMul", {"normal", "w"}, {"product"}),
                node("Add", {"product", "g"}, {"sum"}),
                node("Reshape", {"sum", "heads"}, {"split"}),
                node("Transpose", {"split"}, {"q"}, {ints_attribute("perm", {0, 2, 1, 3})}),
                node("Transpose", {"split"}, {"k"}, {ints_attribute("perm", {0, 2, 3, 1})}),
                node("MatMul", {"q", "k"}, {"scores"}),
                node("Softmax", {"scores"}, {"shares"}, {int_attribute("axis", -1)}),
                node("MatMul", {"shares", "q"}, {"y"}), output("y")});
}

Message shape_arithmetic() {
  const Field axis = int_attribute("axis", 0);
  return model({input("x", {"n", "4"}),
                integers("zero", {0}),
                integers("one", {1}),
                integers("two", {2}),
                integers("parts", {1, 3}),
                node("Shape", {"x"}, {"shape"}),
                node("Slice", {"shape", "zero", "one", "zero", "one"}, {"rows"}),
                node("Mul", {"rows", "two"}, {"twice"}),
                node("Div", {"twice", "one"}, {"same"}),
                node("Concat", {"same", "two"}, {"target"}, {axis}),
                node("Reshape", {"x", "target"}, {"pairs"}),
                node("Tile", {"pairs", "parts"}, {"tiled"}),
                node("ConstantOfShape", {"target"}, {"zeros"}),
                node("Squeeze", {"rows", "zero"}, {"count"}),
                node("Squeeze", {"one"}, {"step"}),
                node("Range", {"step", "count", "step"}, {"range"}),
                node("Split", {"x", "parts"}, {"left", "right"}, {int_attribute("axis", 1)}),
                node("Expand", {"left", "shape"}, {"wide"}),
                node("Slice", {"wide", "one", "two", "one", "one"}, {"column"}),
                node("Unsqueeze", {"column", "one"}, {"y"}),
                output("y"),
                output("tiled"),
                output("zeros"),
                output("right"),
                output("range", Type::s64)});
}

Message sizes_from_data() {
  const Field axis = int_attribute("axis", 1);
  return model({input("x", {"n", "3"}), input("picks", {"n", "3"}, Type::s64), integers("k", {2}),
                floats("zero", {}, {0}), node("Greater", {"x", "zero"}, {"positive"}),
                node("NonZero", {"positive"}, {"places"}), node("Transpose", {"places"}, {"rows"}),
                node("GatherND", {"x", "rows"}, {"kept"}),
                node("ScatterND", {"x", "rows", "kept"}, {"restored"}),
                node("GatherElements", {"restored", "picks"}, {"picked"}, {axis}),
                node("Where", {"positive", "picked", "zero"}, {"masked"}),
                node("TopK", {"masked", "k"}, {"best", "order"}, {axis}),
                node("Cast", {"order"}, {"ranks"}, {int_attribute("to", 1)}),
                node("ArgMax", {"best"}, {"first"}, {axis}),
                node("ReduceMean", {"ranks"}, {"y"}, {int_attribute("keepdims", 0)}), output("y"),
                output("first", Type::s64)});
}

Message recurrent() {
  const Field hidden = int_attribute("hidden_size", 2);
  return model({input("x", {"steps", "1", "3"}), input("h", {"2", "1", "2"}),
                weight("w", {2, 8, 3}), weight("r", {2, 8, 2}), weight("b", {2, 16}),
                weight("gw", {1, 6, 2}), weight("m", {3, 2}),
                node("LSTM", {"x", "w", "r", "b", "", "h", "h"}, {"all", "last", "cell"},
                     {hidden, string_attribute("direction", "bidirectional")}),
                node("GRU", {"last", "gw", "gw"}, {"", "state"},
                     {hidden, int_attribute("linear_before_reset", 1)}),
                node("Flatten", {"state"}, {"flat"}, {int_attribute("axis", 2)}),
                node("Gemm", {"flat", "m"}, {"y"},
                     {int_attribute("transB", 1), float_attribute("alpha", 2)}),
                output("y"), output("all"), output("cell")});
}

Message control_flow() {
  const Field then_branch =
      graph_attribute("then_branch", {node("twice", {"x"}, {"a"}, {local_domain()}), output("a")});
  const Field else_branch = graph_attribute(
      "else_branch", {weight("w", {3}), node("Pow", {"x", "w"}, {"b"}), output("b")});
  return model({input("x", {"n", "3"}), input("flag", {}, Type::boolean),
                node("If", {"flag"}, {"chosen"}, {then_branch, else_branch}),
                node("Constant", {}, {"low"}, {float_attribute("value_float", 0.5F)}),
                node("Clip", {"chosen", "low"}, {"y"}), output("y")},
               {local_function("twice", {"p"}, {"q"}, {node("Add", {"p", "p"}, {"q"})})});
}

const std::vector<Message>& valid_models() {
  static const std::vector<Message> all{image_network(),    resampling(),      attention(),
                                        shape_arithmetic(), sizes_from_data(), recurrent(),
                                        control_flow()};
  return all;
}

/// What may take a node's place, beside the operators of the valid models. None is random.
constexpr const char* other_operators =
    "Abs And ArgMin BitShift CastLike Compress CumSum Dropout Equal Erf EyeLike Floor Gelu "
    "GlobalMaxPool GroupNormalization Hardmax Identity LRN LeakyRelu LogSoftmax LpNormalization "
    "LpPool Max Mean Mod Neg Not OneHot PRelu RMSNormalization RNN ReduceLogSumExp ReduceMax "
    "ReduceProd ReduceSum ScatterElements Sigmoid Size SpaceToDepth Sqrt Sub Sum Trilu Upsample";

class Mutator {
 public:
  explicit Mutator(Random& random) : random_(random) {
    std::istringstream words(other_operators);
    for (std::string word; words >> word;) operators_.push_back(word);
  }

  std::string damaged(Message message) {
    for (int count = random_.pick({1, 1, 1, 2, 3}); count > 0; --count) change_a_field(message);
    std::string file = encoded(message);
    if (random_.one_in(8) && !file.empty()) {
      any_of(file) = static_cast<char>(random_.between(0, 255));
    }
    if (random_.one_in(40)) file.resize(random_.between(0, std::ssize(file)));
    return file;
  }

 private:
  using Kind = Field::Kind;
  using Place = std::pair<Message*, std::size_t>;

  template <class List>
  typename List::value_type& any_of(List& list) {
    return list[random_.between(0, std::ssize(list) - 1)];
  }

  static void list_fields(Message& message, Kind kind, std::vector<Place>& places) {
    for (std::size_t i = 0; i < message.size(); ++i) {
      if (message[i].kind == kind) places.emplace_back(&message, i);
      list_fields(message[i].fields, kind, places);
    }
  }

  void change_a_field(Message& root) {
    using enum Kind;
    const Kind kind = random_.pick({integer, integer, integer, integer, name, name, operator_name,
                                    operator_name, real, data, message});
    std::vector<Place> places;
    list_fields(root, kind, places);
    if (places.empty()) return;
    const auto [parent, index] = any_of(places);
    const auto [other_parent, other_index] = any_of(places);
    const Field other = (*other_parent)[other_index];
    Field& field = (*parent)[index];
    if (kind == message || random_.one_in(10)) {
      if (random_.one_in(2)) {
        parent->erase(parent->begin() + static_cast<Index>(index));
      } else {
        parent->push_back(random_.one_in(2) ? other : Field(field));
      }
    } else if (kind == integer) {
      field.integer = random_.one_in(3) ? extreme_integer() : random_.between(-3, 12);
    } else if (kind == name) {
      field.bytes = random_.one_in(8) ? "" : other.bytes;
    } else if (kind == operator_name) {
      field.bytes = random_.one_in(3) ? other.bytes : any_of(operators_);
    } else if (field.bytes.size() >= sizeof(float)) {
      using Limits = std::numeric_limits<float>;
      const float value = random_.pick({0.0F, -1.0F, 0.3F, 40.0F, 1e-30F, 1e10F, Limits::max(),
                                        Limits::infinity(), Limits::quiet_NaN()});
      const Index at = random_.between(0, std::ssize(field.bytes) / 4 - 1);
      std::memcpy(&field.bytes[4 * at], &value, sizeof value);
    }
  }

  Index extreme_integer() {
    const Index power = Index{1} << random_.pick({8, 24, 31, 32, 47, 62});
    return random_.pick<Index>({power, power - 1, -power, INT64_MAX, INT64_MIN});
  }

  Random& random_;
  Names operators_;
};

/// The bytes of all outputs, for inputs of zeros and ones whose open sizes are all `size`.
std::string answers(const Model& candidate, Index size) {
  Random random(size);
  std::vector<std::vector<std::uint64_t>> memory;
  std::vector<ConstTensorView> inputs;
  for (const TensorInfo& info : candidate.inputs()) {
    Integers sizes;
    for (const TensorInfo::Axis& axis : info.shape)
      sizes.push_back(axis.size < 0 ? size : axis.size);
    const Dims shape(sizes);
    const Index count = checked_elements("an input", shape);
    auto* first = reinterpret_cast<char*>(memory.emplace_back(count + 1).data());
    for (Index i = 0; i < count; ++i) {
      const auto value = static_cast<float>(random.between(0, 1));
      char* element = first + i * element_bytes(info.type);
      *element = static_cast<char>(value);
      if (info.type == DataType::f32) std::memcpy(element, &value, sizeof value);
    }
    inputs.emplace_back(first, info.type, shape, dense_strides(shape));
  }
  Session session(candidate);
  std::string bytes;
  for (const ConstTensorView& result : session.run(inputs)) {
    bytes.append(static_cast<const char*>(result.data),
                 checked_elements("an output", result.shape) * element_bytes(result.type));
  }
  return bytes;
}

TEST(ModelFuzz, TheUndamagedModelsRun) {
  const BoundedMemory bound;
  for (const Message& message : valid_models()) {
    EXPECT_FALSE(answers(loaded(encoded(message), {.threads = 1}), 3).empty());
  }
}

TEST(ModelFuzz, ADamagedModelIsRefusedOrRuns) {
  for_each_seed(300, [](Random& random) {
    const Message& valid = valid_models()[random.between(0, std::ssize(valid_models()) - 1)];
    const std::string file = Mutator(random).damaged(valid);
    const Quantize quantize = random.one_in(4) ? Quantize::int8 : Quantize::none;
    const BoundedMemory bound;
    try {
      const Model candidate = loaded(file, {.quantize = quantize, .threads = 1});
      for (const Index size : {Index{3}, random.between(0, 5)}) {
        EXPECT_TRUE(answers(candidate, size) == answers(candidate, size)) << "at size " << size;
      }
    } catch (const Error& refusal) {
      EXPECT_STRNE(refusal.what(), "");
    } catch (const std::bad_alloc&) {
      // It asked for more than the bound.
    }
  });
}

}  // namespace
}  // namespace treadle::test::onnx
