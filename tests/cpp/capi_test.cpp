// The C interface gives the bits of the C++ one, and allocates nothing when it is given scratch.
#include <vector>

#include "capi_case.hpp"
#include "support/allocations.hpp"
#include "support/executors.hpp"
#include "support/random.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

using Memory = std::vector<std::byte>;

/// Makes pairs of results, one for each interface, that start equal and must end equal.
class CApi : public testing::Test {
 protected:
  struct Pair {
    const treadle_tensor* c;
    TensorView cpp;
  };

  Pair input(const Dims& shape, DataType type = DataType::f32) {
    const Tensor& tensor = inputs_.emplace_back(random_.input(shape, type, 0.3));
    return {c_(tensor), tensor.view()};
  }

  Pair result(const Dims& shape, DataType type = DataType::f32) {
    auto& [ours, theirs] = results_.emplace_back(Tensor(shape, type), Tensor(shape, type));
    theirs.fill(start);
    treadle_tensor* dense = c_(ours.fill(start));
    dense->strides = nullptr;
    return {dense, theirs.view()};
  }

  void expect_equal_results() {
    for (const auto& [ours, theirs] : results_) {
      EXPECT_EQ(ours.values(), theirs.values());
      EXPECT_NE(ours.values(), Values(ours.values().size(), start));
    }
  }

  /// With the scratch that `ask` names, on one thread.
  template <class Ask, class Call>
  void run(const Ask& ask, std::size_t expected_bytes, const Call& call) {
    auto context = sized<treadle_context>({.threads = 1});
    EXPECT_OK(ask(&context.scratch_bytes));
    EXPECT_EQ(context.scratch_bytes, expected_bytes);
    Memory scratch(context.scratch_bytes);
    context.scratch = scratch.data();
    treadle_status status = TREADLE_INTERNAL_ERROR;
    EXPECT_EQ(allocations_in([&] { status = call(&context); }), 0U);
    EXPECT_OK(status);
  }

  /// The functions that Linear and Conv both have.
  template <class Handle>
  struct LayerCalls {
    const Handle* handle;
    treadle_status (*packed_bytes)(const Handle*, size_t*);
    treadle_status (*pack)(const Handle*, const treadle_tensor*, const treadle_tensor*, void*,
                           size_t, const treadle_context*);
    treadle_status (*forward)(const Handle*, const treadle_forward_args*, const treadle_context*);
    treadle_status (*backward)(const Handle*, const treadle_backward_args*, const treadle_context*);
    std::function<treadle_status(int32_t pass, size_t*)> scratch_bytes;
  };

  template <class Handle, class Layer, class Size>
  void compare_layers(const LayerCalls<Handle>& c, const Layer& layer, const Size& size,
                      const Dims& in, const Dims& weights, const Dims& out) {
    const Pair x = input(in), w = input(weights, layer.spec().weight_type), b = input({out[1]});
    const Pair residual = input(out), dy = input(out), z = result(out);
    std::size_t bytes = 0;
    EXPECT_OK(c.packed_bytes(c.handle, &bytes));
    Memory packed(bytes);
    EXPECT_OK(c.pack(c.handle, w.c, b.c, packed.data(), bytes, nullptr));

    const auto run_pass = [&](int32_t pass, auto function, const auto& args) {
      run([&](size_t* needed) { return c.scratch_bytes(pass, needed); },
          layer.scratch_bytes(size, 1, static_cast<Pass>(pass)),
          [&](const treadle_context* context) { return function(c.handle, &args, context); });
    };
    const Pair y = result(out, layer.spec().output_type);
    layer.forward(x.cpp, layer.pack(w.cpp, b.cpp), y.cpp, {}, {residual.cpp, z.cpp});
    run_pass(TREADLE_PASS_FORWARD, c.forward,
             sized<treadle_forward_args>({.input = x.c,
                                          .output = y.c,
                                          .packed = packed.data(),
                                          .packed_bytes = bytes,
                                          .residual = residual.c,
                                          .preactivation = z.c}));

    const Pair plain = result(out, layer.spec().output_type);
    layer.forward(x.cpp, Weights{w.cpp, b.cpp}, plain.cpp);
    run_pass(
        TREADLE_PASS_FORWARD, c.forward,
        sized<treadle_forward_args>({.input = x.c, .output = plain.c, .weight = w.c, .bias = b.c}));

    const Pair dx = result(in), dw = result(weights), db = result({out[1]}), dr = result(out);
    layer.backward({dy.cpp, x.cpp, w.cpp, z.cpp, dx.cpp, dw.cpp, db.cpp, dr.cpp, true});
    run_pass(TREADLE_PASS_BACKWARD, c.backward,
             sized<treadle_backward_args>({0, dy.c, x.c, w.c, z.c, dx.c, dw.c, db.c, dr.c, 1}));
    expect_equal_results();
  }

  void compare_convs(const treadle_conv_spec& c_spec, const ConvSpec& spec, const Dims& in,
                     const Dims& weights) {
    const auto conv = created(treadle_conv_create, treadle_conv_destroy, c_spec);
    const treadle_tensor shape{sizeof shape, nullptr, TREADLE_F32, in.rank(), in.begin(), nullptr};
    Dims out = in;
    EXPECT_OK(treadle_conv_output_shape(conv.get(), &shape, &out[0]));
    compare_layers<treadle_conv>({conv.get(), treadle_conv_packed_bytes, treadle_conv_pack,
                                  treadle_conv_forward, treadle_conv_backward,
                                  [&](int32_t pass, size_t* bytes) {
                                    return treadle_conv_scratch_bytes(conv.get(), &shape, 1, pass,
                                                                      bytes);
                                  }},
                                 Conv(spec), in, in, weights, out);
  }

  void compare_rnns(const treadle_rnn_spec& c_spec, const RnnSpec& spec, bool by_steps);

 private:
  static constexpr double start = 0.5;
  Random random_{7};
  CTensors c_;
  std::deque<Tensor> inputs_;
  std::deque<std::pair<Tensor, Tensor>> results_;
};

void CApi::compare_rnns(const treadle_rnn_spec& c_spec, const RnnSpec& spec, bool by_steps) {
  const auto handle = created(treadle_rnn_create, treadle_rnn_destroy, c_spec);
  const Rnn rnn(spec);
  const bool lstm = spec.cell == Cell::lstm;
  const Index hidden = spec.hidden_size, width = lstm ? spec.projection_size : hidden;
  const Index gates = hidden * (lstm ? 4 : spec.cell == Cell::gru ? 3 : 1);
  const Index directions = spec.bidirectional ? 2 : 1, entries = spec.layers * directions;
  const auto lstm_only = [&](const Pair& tensor) { return lstm ? tensor : Pair{}; };

  std::vector<treadle_rnn_weights> c_weights, c_gradients;
  std::vector<RnnWeights> weights;
  std::vector<RnnWeightGradients> gradients;
  for (Index entry = 0; entry < entries; ++entry) {
    const Index depth = entry < directions ? spec.input_size : directions * width;
    const auto add = [&](auto& c_list, auto& list, const auto& make) {
      const Pair a = make({gates, depth}), b = make({gates, width}), c = make({gates}),
                 d = make({gates}), e = lstm ? make({width, hidden}) : Pair{};
      c_list.push_back({sizeof(treadle_rnn_weights), a.c, b.c, c.c, d.c, e.c});
      list.push_back({a.cpp, b.cpp, c.cpp, d.cpp, e.cpp});
    };
    add(c_weights, weights, [&](const Dims& shape) { return input(shape, spec.weight_type); });
    add(c_gradients, gradients, [&](const Dims& shape) { return result(shape); });
  }

  using List = std::vector<Index>;
  const List lengths = by_steps ? List{} : List{3, 1}, sizes = by_steps ? List{2, 2, 1} : List{};
  const auto sequence = [&](Index size) { return by_steps ? Dims{5, size} : Dims{3, 2, size}; };
  const Dims in = sequence(spec.input_size), out = sequence(directions * width);
  const Dims h = {entries, 2, width}, c = {entries, 2, hidden};
  const auto cell_result = [&] { return lstm ? result(c) : Pair{}; };
  const auto run_pass = [&](int32_t pass, auto function, const auto& args) {
    run(
        [&](size_t* bytes) {
          return treadle_rnn_scratch_bytes(handle.get(), 3, 2, 1, pass, bytes);
        },
        rnn.scratch_bytes(3, 2, 1, static_cast<Pass>(pass)),
        [&](const treadle_context* context) { return function(handle.get(), &args, context); });
  };

  std::size_t bytes = 0;
  EXPECT_OK(treadle_rnn_workspace_bytes(handle.get(), 6, &bytes));
  Memory c_workspace(bytes), workspace(bytes);
  EXPECT_OK(treadle_rnn_packed_bytes(handle.get(), &bytes));
  Memory packed(bytes);
  EXPECT_OK(
      treadle_rnn_pack(handle.get(), c_weights.data(), entries, packed.data(), bytes, nullptr));

  const Pair x = input(in), h0 = input(h), c0 = lstm_only(input(c));
  for (const bool plain : {false, true}) {
    const Pair y = result(out, spec.output_type), hn = result(h), cn = cell_result();
    const RnnExtras extras{h0.cpp, c0.cpp, hn.cpp, cn.cpp, lengths, sizes, 0.25F, 99, workspace};
    if (plain) rnn.forward(x.cpp, weights, y.cpp, {}, extras);
    if (!plain) rnn.forward(x.cpp, rnn.pack(weights), y.cpp, {}, extras);
    run_pass(TREADLE_PASS_FORWARD, treadle_rnn_forward,
             sized<treadle_rnn_forward_args>(
                 {0, x.c, y.c, plain ? nullptr : packed.data(), plain ? 0 : bytes,
                  plain ? c_weights.data() : nullptr, plain ? c_weights.size() : 0, h0.c, c0.c,
                  hn.c, cn.c, lengths.data(), lengths.size(), sizes.data(), sizes.size(), 0.25, 99,
                  c_workspace.data(), c_workspace.size()}));
  }

  const Pair dy = input(out), dhn = input(h), dcn = lstm_only(input(c));
  const Pair dx = result(in), dh0 = result(h), dc0 = cell_result();
  rnn.backward({workspace, weights, lengths, sizes, dy.cpp, dhn.cpp, dcn.cpp, dx.cpp, dh0.cpp,
                dc0.cpp, gradients, true});
  run_pass(TREADLE_PASS_BACKWARD, treadle_rnn_backward,
           sized<treadle_rnn_backward_args>(
               {0, c_workspace.data(), c_workspace.size(), c_weights.data(), c_weights.size(),
                lengths.data(), lengths.size(), sizes.data(), sizes.size(), dy.c, dhn.c, dcn.c,
                dx.c, dh0.c, dc0.c, c_gradients.data(), 1}));
  expect_equal_results();
}

TEST_F(CApi, LinearGivesTheSameBits) {
  const std::pair<int, Activation> activations[] = {
      {TREADLE_ACTIVATION_NONE, {}},
      {TREADLE_ACTIVATION_RELU, Activation::relu()},
      {TREADLE_ACTIVATION_CLAMP, Activation::clamp(-0.25F, 0.75F)},
      {TREADLE_ACTIVATION_GELU, Activation::gelu()},
      {TREADLE_ACTIVATION_GELU_TANH, Activation::gelu_tanh()},
      {TREADLE_ACTIVATION_SILU, Activation::silu()},
      {TREADLE_ACTIVATION_TANH, Activation::tanh()},
      {TREADLE_ACTIVATION_SIGMOID, Activation::sigmoid()},
      {TREADLE_ACTIVATION_LEAKY_RELU, Activation::leaky_relu(0.3F)},
      {TREADLE_ACTIVATION_HARDSWISH, Activation::hardswish()},
      {TREADLE_ACTIVATION_HARDSIGMOID, Activation::hardsigmoid()}};
  for (const auto& [constant, activation] : activations) {
    const auto linear =
        created(treadle_linear_create, treadle_linear_destroy,
                {0, 9, 20, constant, activation.min, activation.max, TREADLE_BF16,
                 TREADLE_MATH_BF16, TREADLE_F32, TREADLE_QUANTIZE_NONE, activation.slope});
    compare_layers<treadle_linear>(
        {linear.get(), treadle_linear_packed_bytes, treadle_linear_pack, treadle_linear_forward,
         treadle_linear_backward,
         [&](int32_t pass, size_t* bytes) {
           return treadle_linear_scratch_bytes(linear.get(), 5, 1, pass, bytes);
         }},
        Linear({9, 20, activation, DataType::bf16, Math::bf16}), Index{5}, {5, 9}, {20, 9},
        {5, 20});
  }
}

TEST_F(CApi, ConvGivesTheSameBits) {
  const Dims kernel = {3, 2}, stride = {2, 3}, dilation = {1, 2}, front = {1, 0}, end = {0, 2},
             extra = {1, 2};
  compare_convs(
      {0,
       4,
       6,
       2,
       kernel.begin(),
       stride.begin(),
       dilation.begin(),
       front.begin(),
       end.begin(),
       extra.begin(),
       2,
       1,
       TREADLE_ACTIVATION_CLAMP,
       -1,
       2,
       TREADLE_F32,
       TREADLE_MATH_FAST,
       TREADLE_BF16,
       TREADLE_ALGORITHM_DIRECT,
       0},
      {4, 6, kernel, stride, dilation, front, end, extra, 2, true, Activation::clamp(-1, 2),
       DataType::f32, Math::fast, DataType::bf16, ConvAlgorithm::direct},
      {2, 4, 5, 6}, {4, 3, 3, 2});

  const Dims three = {3};
  for (const auto& [constant, algorithm] :
       {std::pair(TREADLE_ALGORITHM_AUTOMATIC, ConvAlgorithm::automatic),
        std::pair(TREADLE_ALGORITHM_DEPTHWISE, ConvAlgorithm::depthwise),
        std::pair(TREADLE_ALGORITHM_WINOGRAD, ConvAlgorithm::winograd)}) {
    for (const bool winograd : {true, false}) {
      if (!winograd && algorithm != ConvAlgorithm::automatic) continue;
      compare_convs({.in_channels = 16,
                     .out_channels = 16,
                     .spatial_rank = 1,
                     .kernel = three.begin(),
                     .algorithm = constant,
                     .no_winograd = !winograd},
                    {.in_channels = 16,
                     .out_channels = 16,
                     .kernel = three,
                     .algorithm = algorithm,
                     .winograd = winograd},
                    {1, 16, 40}, {16, 16, 3});
    }
  }
}

TEST_F(CApi, RnnGivesTheSameBits) {
  // Sixteen entries, the most that are translated on the stack.
  compare_rnns({0, TREADLE_CELL_LSTM, 5, 6, 4, 8, 1}, {Cell::lstm, 5, 6, 4, 8, true}, false);
  compare_rnns({0, TREADLE_CELL_GRU, 5, 6, 0, 2, 0, TREADLE_F16, TREADLE_MATH_F16, TREADLE_F16},
               {Cell::gru, 5, 6, 0, 2, false, DataType::f16, Math::f16, DataType::f16}, true);
  compare_rnns({0, TREADLE_CELL_GRU, 5, 6, 0, 2, 0, TREADLE_BF16, TREADLE_MATH_BF16},
               {Cell::gru, 5, 6, 0, 2, false, DataType::bf16, Math::bf16}, true);
  compare_rnns({0, TREADLE_CELL_TANH, 5, 6}, {Cell::tanh, 5, 6}, true);
  compare_rnns(
      {.cell = TREADLE_CELL_RELU, .input_size = 5, .hidden_size = 6, .output_type = TREADLE_BF16},
      {.cell = Cell::relu, .input_size = 5, .hidden_size = 6, .output_type = DataType::bf16},
      false);
}

TEST_F(CApi, RnnTakesALongListOfWeights) {
  const auto handle =
      created(treadle_rnn_create, treadle_rnn_destroy, {0, TREADLE_CELL_TANH, 4, 4, 0, 17});
  std::vector<treadle_rnn_weights> c_weights;
  std::vector<RnnWeights> weights;
  for (int layer = 0; layer < 17; ++layer) {
    const Pair a = input({4, 4}), b = input({4, 4});
    c_weights.push_back({sizeof(treadle_rnn_weights), a.c, b.c});
    weights.push_back({a.cpp, b.cpp});
  }
  const Pair x = input({3, 4}), y = result({3, 4});
  Rnn({Cell::tanh, 4, 4, 0, 17}).forward(x.cpp, weights, y.cpp);
  const auto args = sized<treadle_rnn_forward_args>(
      {.input = x.c, .output = y.c, .weights = c_weights.data(), .weights_count = 17});
  EXPECT_OK(treadle_rnn_forward(handle.get(), &args, nullptr));
  expect_equal_results();
}

TEST_F(CApi, MatmulGivesTheSameBitsOnTheHostsThreads) {
  const auto handle =
      created(treadle_matmul_create, treadle_matmul_destroy, {0, TREADLE_MATH_BF16, TREADLE_BF16});
  const Matmul matmul({Math::bf16, DataType::bf16});
  const Pair a = input({2, 96, 160}), b = input({160, 128});
  Dims shape = {0, 0, 0};
  EXPECT_OK(treadle_matmul_output_shape(handle.get(), a.c, b.c, &shape[0]));
  const Pair y = result(shape, DataType::bf16), threaded = result(shape, DataType::bf16);
  matmul.forward(a.cpp, b.cpp, y.cpp);
  matmul.forward(a.cpp, b.cpp, threaded.cpp);
  run([&](size_t* bytes) { return treadle_matmul_scratch_bytes(handle.get(), a.c, b.c, 1, bytes); },
      matmul.scratch_bytes(a.cpp.shape, b.cpp.shape, 1),
      [&](const treadle_context* context) {
        return treadle_matmul_forward(handle.get(), a.c, b.c, y.c, context);
      });

  TestExecutor executor(3);
  auto context = sized<treadle_context>({.executor = &executor, .executor_concurrency = 3});
  context.executor_run = [](void* host, int32_t workers, treadle_task task, void* state) {
    static_cast<TestExecutor*>(host)->run(workers, task, state);
  };
  int32_t workers = 0;
  EXPECT_OK(treadle_worker_count(&context, &workers));
  EXPECT_EQ(workers, 3);
  EXPECT_OK(treadle_matmul_forward(handle.get(), a.c, b.c, threaded.c, &context));
  EXPECT_EQ(executor.runs(), 1);
  expect_equal_results();

  context.executor_run = [](void*, int32_t, treadle_task, void*) {
    throw std::logic_error("shut");
  };
  EXPECT_EQ(treadle_matmul_forward(handle.get(), a.c, b.c, y.c, &context), TREADLE_INTERNAL_ERROR);
  EXPECT_STREQ(treadle_error_message(), "shut");
  context.executor_run = [](void*, int32_t, treadle_task, void*) { throw std::bad_alloc(); };
  EXPECT_EQ(treadle_matmul_forward(handle.get(), a.c, b.c, y.c, &context), TREADLE_OUT_OF_MEMORY);
}

TEST_F(CApi, TellsOfTheProcess) {
  const char* name = nullptr;
  EXPECT_OK(treadle_isa(&name));
  EXPECT_EQ(name, isa());
  EXPECT_EQ(treadle_version(), version());

  const std::size_t limit = cache_stats().limit;
  EXPECT_OK(treadle_clear_cache());
  EXPECT_OK(treadle_set_cache_limit(123456));
  for (int i = 0; i < 3; ++i) created(treadle_linear_create, treadle_linear_destroy, {0, 2, 3});
  auto stats = sized<treadle_cache_stats>({});
  EXPECT_OK(treadle_get_cache_stats(&stats));
  using Counts = std::vector<std::uint64_t>;
  EXPECT_EQ(
      Counts({stats.entries, stats.bytes, stats.limit, stats.hits, stats.misses, stats.evictions}),
      Counts({1, cache_stats().bytes, 123456, 2, 1, 0}));
  set_cache_limit(limit);
}

}  // namespace
}  // namespace treadle::test
