// Bad input to the C interface, and callers that were built against other versions of it.
#include <cstddef>

#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "capi_case.hpp"

namespace treadle::test {
namespace {

void expect_bad_argument(treadle_status status, const std::string& start) {
  EXPECT_EQ(status, TREADLE_BAD_ARGUMENT) << start;
  EXPECT_EQ(std::string(treadle_error_message()).substr(0, start.size()), start);
}

/// A struct as a later version might have it.
template <class Struct>
struct Grown {
  explicit Grown(const Struct& fields) : known(fields) { known.struct_size = sizeof(Grown); }
  Struct known;
  std::int64_t added = 0;
};

class CApiInput : public testing::Test {
 protected:
  CApiInput() {
    x.fill(1);
    w.fill(2);
  }

  treadle_status forward() { return treadle_linear_forward(linear.get(), &args, &context); }

  /// Sets one field for one call, which must fail and write nothing.
  template <class Field>
  void expect_refused(Field& field, std::type_identity_t<Field> value, const std::string& start) {
    const Field before = std::exchange(field, value);
    expect_bad_argument(forward(), start);
    EXPECT_TRUE(y.untouched());
    field = before;
  }

  CTensors c;
  Tensor x{{2, 3}}, w{{3, 3}}, y{{2, 3}};
  treadle_tensor* input = c(x);
  std::unique_ptr<treadle_linear, void (*)(treadle_linear*)> linear =
      created(treadle_linear_create, treadle_linear_destroy, {0, 3, 3});
  treadle_forward_args args =
      sized<treadle_forward_args>({.input = input, .output = c(y), .weight = c(w)});
  treadle_context context = sized<treadle_context>({});
};

TEST_F(CApiInput, BadFieldsOfACallAreNamed) {
  expect_refused(args.struct_size, 0, "args has a struct_size of 0");
  expect_refused(args.struct_size, 20, "args has a struct_size of 20");
  expect_refused(input->struct_size, 1 << 20, "input has a struct_size of 1048576");
  expect_refused(args.input, nullptr, "input is missing");
  expect_refused(args.weight, nullptr, "args has neither packed nor plain weights");
  expect_refused(args.packed, &args, "args has both packed and plain weights");
  expect_refused(input->data, nullptr, "input has null data");
  expect_refused(input->shape, nullptr, "input has a NULL shape");
  expect_refused(input->rank, 9, "input has rank 9");
  expect_refused(input->rank, -1, "input has rank -1");
  expect_refused(input->type, 256, "input has type 256");
  expect_refused(context.threads, -1, "threads is -1");
  expect_refused(context.scratch_bytes, 64, "scratch is NULL");
  expect_refused(context.executor, &args, "executor_run is NULL");
  expect_refused(
      context.executor_run, [](void*, int32_t, treadle_task, void*) {},
      "executor_concurrency is 0");
  args.weight = nullptr;
  expect_refused(args.packed, &args, "packed_bytes is 0");
  args.packed_bytes = sizeof args;
  expect_refused(args.packed, &args, "packed weights have no tag");
}

TEST_F(CApiInput, NullPointersAreNamed) {
  size_t bytes = 0;
  expect_bad_argument(treadle_linear_forward(nullptr, &args, nullptr), "linear is NULL");
  expect_bad_argument(treadle_linear_backward(linear.get(), nullptr, nullptr), "args is NULL");
  expect_bad_argument(treadle_linear_packed_bytes(linear.get(), nullptr), "bytes is NULL");
  expect_bad_argument(treadle_linear_pack(linear.get(), c(w), nullptr, nullptr, 4096, nullptr),
                      "packed is NULL");
  expect_bad_argument(treadle_conv_packed_bytes(nullptr, &bytes), "conv is NULL");
  expect_bad_argument(treadle_rnn_pack(nullptr, nullptr, 0, nullptr, 0, nullptr), "rnn is NULL");
  expect_bad_argument(treadle_matmul_create(nullptr, nullptr), "matmul is NULL");
  expect_bad_argument(treadle_get_cache_stats(nullptr), "stats is NULL");
  expect_bad_argument(treadle_isa(nullptr), "name is NULL");
  treadle_linear_destroy(nullptr);
}

TEST_F(CApiInput, BadSpecsAreNamedAndLeaveANullHandle) {
  treadle_linear* handle = linear.get();
  expect_bad_argument(treadle_linear_create(nullptr, &handle), "spec is NULL");
  EXPECT_EQ(handle, nullptr);
  const auto refuse = [](auto create, auto* made, auto spec, const char* start) {
    spec = sized(spec);
    expect_bad_argument(create(&spec, &made), start);
  };
  refuse(treadle_linear_create, handle, treadle_linear_spec{.in_features = -1},
         "in_features is -1");
  refuse(treadle_linear_create, handle, treadle_linear_spec{.activation = 257},
         "activation is 257");
  refuse(treadle_linear_create, handle, treadle_linear_spec{.math = -1}, "math is -1");
  treadle_conv* conv = nullptr;
  refuse(treadle_conv_create, conv, treadle_conv_spec{.spatial_rank = 4}, "spatial_rank is 4");
  refuse(treadle_conv_create, conv, treadle_conv_spec{.spatial_rank = 2}, "kernel is NULL");
  treadle_rnn* rnn = nullptr;
  refuse(treadle_rnn_create, rnn, treadle_rnn_spec{.cell = 4}, "cell is 4");
  refuse(treadle_rnn_create, rnn, treadle_rnn_spec{.bidirectional = 2}, "bidirectional is 2");
  size_t bytes = 0;
  expect_bad_argument(treadle_linear_scratch_bytes(linear.get(), 1, 1, 2, &bytes), "pass is 2");
}

TEST_F(CApiInput, EachThreadHasItsOwnMessage) {
  expect_bad_argument(treadle_isa(nullptr), "name is NULL");
  std::thread([] {
    EXPECT_STREQ(treadle_error_message(), "");
    expect_bad_argument(treadle_get_cache_stats(nullptr), "stats is NULL");
  }).join();
  EXPECT_OK(forward());
  EXPECT_STREQ(treadle_error_message(), "name is NULL, expected a pointer");
}

TEST_F(CApiInput, AnOlderCallerGetsDefaults) {
  // What lies past each struct's end would be refused if it were read.
  args.struct_size = offsetof(treadle_forward_args, bias);
  args.bias = input;
  const Dims past_limit = {Index{1} << 60, 1};
  input->struct_size = offsetof(treadle_tensor, strides);
  input->strides = past_limit.begin();
  context = {.struct_size = sizeof(size_t), .threads = -1};
  EXPECT_OK(forward());
  EXPECT_EQ(y.values(), Values(6, 6));

  treadle_cache_stats stats{.struct_size = offsetof(treadle_cache_stats, hits), .hits = 77};
  EXPECT_OK(treadle_get_cache_stats(&stats));
  EXPECT_GT(stats.limit, 0U);
  EXPECT_EQ(stats.hits, 77U);
}

TEST_F(CApiInput, ANewerCallerMaySetOnlyKnownFields) {
  Grown tensor(*input);
  args.input = &tensor.known;
  expect_refused(tensor.added, 1, "input sets a field at byte 48");
  EXPECT_OK(forward());
  EXPECT_EQ(y.values(), Values(6, 6));

  Grown stats(treadle_cache_stats{});
  stats.added = 77;
  EXPECT_OK(treadle_get_cache_stats(&stats.known));
  EXPECT_EQ(stats.added, 0);
}

TEST_F(CApiInput, AnArrayOfWeightsHasTheCallersStep) {
  const auto rnn =
      created(treadle_rnn_create, treadle_rnn_destroy, {0, TREADLE_CELL_RELU, 3, 3, 0, 2});
  const auto run = [&](const void* weights, size_t count) {
    y.erase();
    const auto call = sized<treadle_rnn_forward_args>(
        {.input = input,
         .output = c(y),
         .weights = static_cast<const treadle_rnn_weights*>(weights),
         .weights_count = count});
    return treadle_rnn_forward(rnn.get(), &call, nullptr);
  };
  const Values expected = {36, 36, 36, 468, 468, 468};

  struct Older {
    size_t struct_size;
    const treadle_tensor* weights[2];
  };
  const Older older[] = {{sizeof(Older), {c(w), c(w)}}, {sizeof(Older), {c(w), c(w)}}};
  EXPECT_OK(run(older, 2));
  EXPECT_EQ(y.values(), expected);

  std::vector newer(2, Grown(treadle_rnn_weights{0, c(w), c(w)}));
  EXPECT_OK(run(newer.data(), 2));
  EXPECT_EQ(y.values(), expected);

  expect_bad_argument(run(newer.data(), 3), "weights_count is 3, expected 2");
  newer[1].added = 1;
  expect_bad_argument(run(newer.data(), 2), "weights sets a field at byte 48");
  newer[1].known.struct_size = 8;
  expect_bad_argument(run(newer.data(), 2), "weights[1] has a struct_size of 8");
}

// Programs that are already built depend on these. A struct may only grow.
static_assert(offsetof(treadle_tensor, strides) == 40);
static_assert(offsetof(treadle_context, executor_concurrency) == 48);
static_assert(offsetof(treadle_forward_args, preactivation) == 64);
static_assert(offsetof(treadle_backward_args, accumulate) == 72);
static_assert(offsetof(treadle_linear_spec, output_type) == 56);
static_assert(offsetof(treadle_matmul_spec, output_type) == 16);
static_assert(offsetof(treadle_conv_spec, no_winograd) == 144);
static_assert(offsetof(treadle_rnn_spec, output_type) == 72);
static_assert(offsetof(treadle_rnn_weights, projection) == 40);
static_assert(offsetof(treadle_rnn_forward_args, workspace_bytes) == 144);
static_assert(offsetof(treadle_rnn_backward_args, accumulate) == 128);
static_assert(offsetof(treadle_cache_stats, evictions) == 48);

}  // namespace
}  // namespace treadle::test
