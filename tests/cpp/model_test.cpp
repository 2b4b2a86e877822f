// Model and Session, on small files that are written here.
#include "treadle/model.hpp"

#include <gtest/gtest.h>

#include "onnx_writer.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"

namespace treadle::test::onnx {
namespace {

/// The inputs of a `Recurrence`.
struct Batch {
  Batch(Index row_count, Index features) : rows(row_count), width(features) {
    Random random(rows);
    for (const double value : random.values(rows * width))
      state.push_back(static_cast<float>(value));
    while (std::ssize(ids) < rows) ids.push_back(random.between(0, Recurrence::words - 1));
  }

  ConstTensorView run(Session& session, const Context& context = {}) const {
    return session.run({{state.data(), {rows, width}}, {ids.data(), {rows}}}, context)[0];
  }

  Index rows;
  Index width;
  std::vector<float> state;
  Integers ids;
};

class Models : public testing::Test {
 protected:
  static constexpr Index width = 24;

  void expect_right(Session& runner, const Batch& batch, const Context& context = {}) const {
    const ConstTensorView result = batch.run(runner, context);
    EXPECT_EQ(result.shape, Dims({batch.rows, width}));
    EXPECT_TRUE(is_close(values_of(result), network.next(batch.state, batch.ids), f32_accuracy));
  }

  Recurrence network{width};
  Model shared = loaded(network.file);
  Session session{shared};
};

TEST_F(Models, DescribeTheirInputsAndOutputs) {
  ASSERT_EQ(shared.inputs().size(), 2U);
  const TensorInfo& state = shared.inputs()[0];
  EXPECT_EQ(state.name, "state");
  ASSERT_EQ(state.shape.size(), 2U);
  EXPECT_EQ(state.shape[0].name, "rows");
  EXPECT_EQ(state.shape[0].size, -1);
  EXPECT_EQ(state.shape[1].size, width);
  EXPECT_EQ(shared.inputs()[1].type, DataType::s64);
  ASSERT_EQ(shared.outputs().size(), 1U);
  EXPECT_FALSE(shared.outputs()[0].has_shape);
  EXPECT_EQ(shared.metadata().at("author"), "a test");
}

TEST_F(Models, AreRightAtAnySizeInAnyOrder) {
  for (const Index rows : {3, 1, 64, 0, 3, 70}) expect_right(session, {rows, width});
}

TEST_F(Models, ReadInputsOfAnyStrides) {
  const Batch batch(5, width);
  std::vector<float> transposed(batch.state.size());
  for (Index i = 0; i < 5 * width; ++i) transposed[i % width * 5 + i / width] = batch.state[i];
  const Index id = 7;
  const auto outputs =
      session.run({{transposed.data(), {5, width}, {1, 5}}, {&id, DataType::s64, {5}, {0}}});
  EXPECT_TRUE(
      is_close(values_of(outputs[0]), network.next(batch.state, Integers(5, id)), f32_accuracy));
}

TEST_F(Models, ASessionOutlivesItsModel) {
  Session orphan(loaded(network.file));
  expect_right(orphan, {2, width});
}

TEST_F(Models, OutputsServeAsTheNextInputs) {
  Batch batch(4, width);
  ConstTensorView state = batch.run(session);
  // Fewer rows make the session plan again while its last output is the input.
  for (const Index rows : {4, 4, 2, 2}) {
    state.shape[0] = rows;
    batch.ids.resize(rows);
    const Values before = values_of(state);
    state = session.run({state, {batch.ids.data(), {rows}}})[0];
    EXPECT_TRUE(is_close(values_of(state), network.next({before.begin(), before.end()}, batch.ids),
                         f32_accuracy));
  }
}

TEST_F(Models, ServeManyThreadsAtOnce) {
  on_threads(8, [&](int thread) {
    Session own(shared);
    for (Index call = 0; call < 6; ++call) {
      expect_right(own, {1 + (thread + call) % 5, width}, {.threads = 1});
    }
  });
}

TEST_F(Models, ErrorsNameTheInput) {
  const Batch batch(2, width);
  const ConstTensorView state(batch.state.data(), {2, width});
  const ConstTensorView ids(batch.ids.data(), {2});
  const ConstTensorView narrow(batch.state.data(), {2, 3});
  const ConstTensorView float_ids(batch.state.data(), {2});
  expect_error([&] { session.run({state}); }, {"\"ids\" is missing", "s64", "[rows]"});
  expect_error([&] { session.run({narrow, ids}); }, {"\"state\"", "[2, 3]", "[rows, 24]"});
  expect_error([&] { session.run({state, float_ids}); }, {"\"ids\"", "f32", "s64"});
  expect_error([&] { session.run({state, ids, ids}); }, {"3 inputs", "expected 2"});
  expect_right(session, batch);
}

TEST_F(Models, AnIndexOutOfRangeSpoilsOnlyItsOwnCall) {
  const Batch good(3, width);
  for (const Index index : {Recurrence::words, -Recurrence::words - 1, INT64_MAX, INT64_MIN}) {
    Batch bad = good;
    bad.ids[1] = index;
    expect_error([&] { bad.run(session); }, {"index", "looked_up"});
    expect_right(session, good);
  }
}

TEST(ModelCalls, ARepeatedShapeAllocatesNothing) {
  const Batch batch(96, 128);
  Session session(loaded(Recurrence(128).file));
  TestExecutor executor(3, Schedule::in_turn);
  for (const Context context : {Context{.threads = 1}, Context{.executor = &executor}}) {
    EXPECT_GT(allocations_in([&] { batch.run(session, context); }), 0U);
    EXPECT_EQ(allocations_in([&] { batch.run(session, context); }), 0U);
  }
}

TEST(ModelCalls, NorDoesABranchThatDependsOnData) {
  const auto branch = [](const char* name, const char* type) {
    return graph_attribute(name, {node(type, {"x"}, {name}), output(name)});
  };
  Session session(loaded(encoded(model(
      {input("x", {"1"}), input("flag", {}, Type::boolean),
       node("If", {"flag"}, {"y"}, {branch("then_branch", "Neg"), branch("else_branch", "Sqrt")}),
       output("y")}))));
  const float x = 4;
  for (const bool flag : {true, false, true}) {
    ConstTensorView y;
    const auto call = [&] { y = session.run({{&x, {1}}, {&flag, {}}}, {.threads = 1})[0]; };
    call();
    EXPECT_EQ(allocations_in(call), 0U);
    EXPECT_EQ(values_of(y), Values{flag ? -4.0 : 2.0});
  }
}

TEST(ModelCalls, GiveTheSameBitsOnAnyThreads) {
  const Recurrence network(128);
  const Batch batch(96, 128);
  Random random(1);
  for (const Quantize quantize : {Quantize::none, Quantize::int8}) {
    EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
      Session session(loaded(network.file, {.quantize = quantize}, context));
      return values_of(batch.run(session, context));
    }));
  }
}

TEST(ModelCalls, UseTheHostsExecutorUpToTheirThreads) {
  const Recurrence network(128);
  const Batch batch(384, 128);
  const auto workers = [&](int of_model, int of_call) {
    Session session(loaded(network.file, {.threads = of_model}));
    TestExecutor executor(4, Schedule::in_turn);
    batch.run(session, {.executor = &executor, .threads = of_call});
    return executor.most_workers();
  };
  EXPECT_EQ(workers(0, 0), 4);
  EXPECT_EQ(workers(2, 0), 2);
  EXPECT_EQ(workers(2, 3), 3);
}

TEST(ModelErrors, SayWhatIsWrongWithTheFile) {
  const std::string file = Recurrence(4).file;
  expect_error([] { Model::load("no such.onnx"); }, {"no such.onnx", "No such file"});
  expect_error([&] { loaded(file.substr(0, file.size() / 2)); }, {"cut short"});
  expect_error([&] { loaded(file, {.threads = -1}); }, {"threads", "-1"});
  const std::string steering("A\x1b[2J\0B\xc2\x9b", 9);
  expect_error([&] { loaded(encoded(model({node(steering, {}, {"y"}), output("y")}))); },
               {R"(A\x1b[2J\x00B\x9b)"});
}

}  // namespace
}  // namespace treadle::test::onnx
