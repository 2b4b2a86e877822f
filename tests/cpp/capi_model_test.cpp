// Models and sessions through the C interface.
#include <filesystem>
#include <fstream>
#include <utility>

#include <unistd.h>

#include "capi_case.hpp"
#include "onnx_writer.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"

namespace treadle::test::onnx {
namespace {

using ModelHandle = std::unique_ptr<treadle_model, decltype(&treadle_model_destroy)>;
using SessionHandle = std::unique_ptr<treadle_session, decltype(&treadle_session_destroy)>;

ModelHandle model_of(const std::string& file, const treadle_model_options* options = nullptr) {
  treadle_model* handle = nullptr;
  EXPECT_OK(treadle_model_load_bytes(file.data(), file.size(), options, nullptr, &handle));
  return {handle, treadle_model_destroy};
}

SessionHandle session_of(const ModelHandle& owner) {
  treadle_session* handle = nullptr;
  EXPECT_OK(treadle_session_create(owner.get(), &handle));
  return {handle, treadle_session_destroy};
}

Values values_in(const treadle_tensor& tensor) {
  return values_of({static_cast<float*>(tensor.data), Dims(std::span(tensor.shape, tensor.rank))});
}

void expect_refusal(treadle_status status, const std::string& words) {
  EXPECT_EQ(status, TREADLE_BAD_ARGUMENT) << words;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, treadle_error_message());
}

class CApiModel : public testing::Test {
 protected:
  static constexpr Index rows = 96;
  static constexpr Index width = 128;

  CApiModel() {
    for (const double value : Random(1).values(rows * width))
      x.push_back(static_cast<float>(value));
    state.data = x.data();
  }

  treadle_status run(const SessionHandle& runner, const treadle_context* context = nullptr) {
    return treadle_session_run(runner.get(), inputs, 2, &result, 1, context);
  }

  Recurrence network{width};
  std::vector<float> x;
  Integers words = Integers(rows, 3);
  std::int64_t shape[2] = {rows, width};
  treadle_tensor state = sized<treadle_tensor>({.type = TREADLE_F32, .rank = 2, .shape = shape});
  treadle_tensor ids =
      sized<treadle_tensor>({.data = words.data(), .type = TREADLE_S64, .rank = 1, .shape = shape});
  const treadle_tensor* inputs[2] = {&state, &ids};
  const treadle_tensor* result = nullptr;
  ModelHandle handle = model_of(network.file);
  SessionHandle session = session_of(handle);
};

TEST_F(CApiModel, DescribesItself) {
  const treadle_tensor_info* const* infos = nullptr;
  std::size_t count = 0;
  EXPECT_OK(treadle_model_inputs(handle.get(), &infos, &count));
  ASSERT_EQ(count, 2U);
  EXPECT_STREQ(infos[0]->name, "state");
  EXPECT_EQ(Dims(std::span(infos[0]->shape, infos[0]->rank)), Dims({-1, width}));
  EXPECT_STREQ(infos[0]->axis_names[0], "rows");
  EXPECT_STREQ(infos[0]->axis_names[1], "");
  EXPECT_EQ(infos[1]->type, TREADLE_S64);
  EXPECT_OK(treadle_model_outputs(handle.get(), &infos, &count));
  ASSERT_EQ(count, 1U);
  EXPECT_STREQ(infos[0]->name, "next");
  EXPECT_EQ(infos[0]->rank, -1);
  const char* value = nullptr;
  EXPECT_OK(treadle_model_metadata(handle.get(), "author", &value));
  EXPECT_STREQ(value, "a test");
  EXPECT_OK(treadle_model_metadata(handle.get(), "title", &value));
  EXPECT_EQ(value, nullptr);
}

TEST_F(CApiModel, LoadsFromAPathAndTakesItsOutputsAsInputs) {
  const std::string path = testing::TempDir() + "treadle" + std::to_string(getpid()) + ".onnx";
  std::ofstream(path, std::ios::binary) << network.file;
  treadle_model* from_file = nullptr;
  EXPECT_OK(treadle_model_load(path.c_str(), nullptr, nullptr, &from_file));
  std::filesystem::remove(path);
  session = session_of({from_file, treadle_model_destroy});
  for (int call = 0; call < 2; ++call) {
    ASSERT_EQ(run(session), TREADLE_OK) << treadle_error_message();
    const Values next = values_in(*result);
    EXPECT_TRUE(is_close(next, network.next(x, words), f32_accuracy));
    x.assign(next.begin(), next.end());
    inputs[0] = result;
  }
  expect_refusal(treadle_model_load(path.c_str(), nullptr, nullptr, &from_file), path);
  EXPECT_EQ(from_file, nullptr);
}

TEST_F(CApiModel, RunsOnTheHostsThreadsAndAllocatesNothing) {
  const auto options = sized<treadle_model_options>({.threads = 2});
  session = session_of(model_of(network.file, &options));
  TestExecutor executor(4, Schedule::in_turn);
  const auto lend = [](void* host, std::int32_t workers, treadle_task task, void* argument) {
    static_cast<Executor*>(host)->run(workers, task, argument);
  };
  const auto context = sized<treadle_context>({.executor_run = lend,
                                               .executor = static_cast<Executor*>(&executor),
                                               .executor_concurrency = 4});
  ASSERT_EQ(run(session, &context), TREADLE_OK);
  EXPECT_EQ(executor.most_workers(), 2);
  EXPECT_EQ(allocations_in([&] { EXPECT_OK(run(session, &context)); }), 0U);
}

TEST_F(CApiModel, GivesTheBitsOfCppOnManyThreads) {
  const auto options = sized<treadle_model_options>({.quantize = TREADLE_QUANTIZE_INT8});
  handle = model_of(network.file, &options);
  Session in_cpp(loaded(network.file, {.quantize = Quantize::int8}));
  const Values expected =
      values_of(in_cpp.run({{x.data(), {rows, width}}, {words.data(), {rows}}})[0]);
  on_threads(4, [&](int thread) {
    const SessionHandle own = session_of(handle);
    const auto context = sized<treadle_context>({.threads = 1 + thread % 2});
    const treadle_tensor* next = nullptr;
    ASSERT_EQ(treadle_session_run(own.get(), inputs, 2, &next, 1, &context), TREADLE_OK);
    EXPECT_TRUE(same_bits(values_in(*next), expected));
  });
}

TEST_F(CApiModel, NamesWhatIsWrongAndThenWorks) {
  const auto expect_refused = [&](auto& field, auto value, const std::string& message) {
    const auto before = std::exchange(field, value);
    expect_refusal(run(session), message);
    EXPECT_EQ(result, nullptr);
    field = before;
  };
  expect_refused(inputs[1], nullptr, "input \"ids\" is missing");
  expect_refused(ids.type, TREADLE_U64, "input \"ids\" has type u64");
  expect_refused(ids.type, TREADLE_BOOL + 1, "input \"ids\" has type 13");
  expect_refused(shape[1], 5, "input \"state\" has shape [96, 5], expected [rows, 128]");
  expect_refused(words[2], Recurrence::words, "index");
  expect_refusal(treadle_session_run(session.get(), inputs, 1, &result, 1, nullptr),
                 "inputs_count is 1, expected the model's 2");
  expect_refusal(treadle_session_run(session.get(), inputs, 2, nullptr, 1, nullptr),
                 "outputs is NULL");
  expect_refusal(treadle_session_run(nullptr, inputs, 2, &result, 1, nullptr), "session is NULL");
  treadle_model* refused = nullptr;
  const auto options = sized<treadle_model_options>({.fast_math = 2});
  expect_refusal(treadle_model_load("a.onnx", &options, nullptr, &refused), "fast_math is 2");
  expect_refusal(treadle_model_load(nullptr, nullptr, nullptr, &refused), "path is NULL");
  ASSERT_EQ(run(session), TREADLE_OK);
  EXPECT_TRUE(is_close(values_in(*result), network.next(x, words), f32_accuracy));
}

}  // namespace
}  // namespace treadle::test::onnx
