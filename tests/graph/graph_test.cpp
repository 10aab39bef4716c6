#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "launcher/launcher.hpp"
#include "launcher/text.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TaskId touch(Graph& graph, std::vector<BufferId> reads, std::vector<BufferId> writes) {
  return graph.add_task({.reads = std::move(reads), .writes = std::move(writes)},
                        [](const TaskContext&) {});
}

std::vector<TaskId> parents(const Graph& graph, TaskId task) {
  return describe_plan(graph).tasks[index_of(task)].depends_on;
}

TEST(Edges, ReadersFollowTheWriterAndNotEachOther) {
  Graph graph;
  const BufferId x = graph.buffer({4});
  const TaskId writer = touch(graph, {}, {x});
  touch(graph, {x}, {});
  EXPECT_THAT(parents(graph, touch(graph, {x, x}, {})), ElementsAre(writer));
}

TEST(Edges, AWriterFollowsEveryReader) {
  Graph graph;
  const BufferId x = graph.buffer({4});
  const TaskId first = touch(graph, {x}, {});
  const TaskId second = touch(graph, {x}, {});
  EXPECT_THAT(parents(graph, touch(graph, {}, {x})), ElementsAre(first, second));
}

TEST(Edges, AWriterFollowsTheLastWriter) {
  Graph graph;
  const BufferId x = graph.buffer({4});
  touch(graph, {}, {x});
  const TaskId last = touch(graph, {x}, {x});
  EXPECT_THAT(parents(graph, touch(graph, {}, {x})), ElementsAre(last));
}

TEST(Edges, ViewsAreOrderedOnlyWhereTheyOverlap) {
  Graph graph;
  const BufferId whole = graph.buffer({8});
  const BufferId left = graph.view(whole, 0, {{4}});
  const BufferId right = graph.view(whole, 16, {{4}});
  const BufferId middle = graph.view(whole, 12, {{2}});
  const TaskId write_left = touch(graph, {}, {left});
  const TaskId write_right = touch(graph, {}, {right});
  const TaskId read_middle = touch(graph, {middle}, {});
  const TaskId write_last = touch(graph, {}, {graph.view(right, 12, {{1}})});
  const TaskId write_all = touch(graph, {}, {whole});
  EXPECT_THAT(parents(graph, write_right), IsEmpty());
  EXPECT_THAT(parents(graph, read_middle), ElementsAre(write_left, write_right));
  EXPECT_THAT(parents(graph, write_last), ElementsAre(write_right));
  EXPECT_THAT(parents(graph, write_all),
              ElementsAre(write_left, write_right, read_middle, write_last));
}

TEST(Graph, CopiesAreIndependent) {
  Graph graph;
  const BufferId x = graph.buffer({4});
  Graph copy = graph;
  copy.op("relu", {x});
  EXPECT_EQ(graph.task_count(), 0U);
  EXPECT_EQ(graph.buffer_count(), 1U);
  EXPECT_EQ(copy.task_count(), 1U);
}

TEST(Graph, ARefusedTaskChangesNothing) {
  Graph graph;
  const BufferId x = graph.buffer({4});
  EXPECT_EQ(error_of([&] { graph.add_op({.op = "relu", .in = {x}, .out = {"a", "b"}}); }),
            "invalid_dag: task \"relu#0\": relu has 1 output, not 2");
  EXPECT_EQ(graph.task_count(), 0U);
  EXPECT_FALSE(graph.find_buffer("a"));
}

TEST(Graph, MistakesNameTheTaskAndTheCause) {
  Graph graph;
  const BufferId x = graph.add_buffer({"x", {{4}}});
  const BufferId wide = graph.add_buffer({"wide", {{8}}});
  const BufferId later = graph.add_buffer({"later", {{4}}, Temporary{}});
  const BufferId host = graph.add_buffer({"host", {{4}}, Fill{}, Memory::kHost});
  const auto refusal = [&](OpSpec spec) {
    spec.id = "t";
    return error_of([&] { graph.add_op(spec); });
  };
  EXPECT_EQ(refusal({.op = "tnah", .in = {x}}),
            "invalid_dag: task \"t\": unknown operation \"tnah\" (did you mean \"tanh\"?)");
  EXPECT_EQ(refusal({.op = "sum", .in = {x}, .fields = {{"axes", 0}}}),
            "invalid_dag: task \"t\": sum has no field \"axes\" (did you mean \"axis\"?)");
  EXPECT_EQ(refusal({.op = "relu", .in = {x}, .out = {wide}}),
            "invalid_dag: task \"t\": relu gives float32[4], but \"wide\" is float32[8]");
  EXPECT_EQ(refusal({.op = "relu", .in = {later}}),
            "invalid_dag: task \"t\": it reads \"later\" before any task writes it");
  EXPECT_EQ(refusal({.op = "relu", .in = {BufferId{99}}}),
            "invalid_dag: task \"t\": buffer #99 is not of this graph");
  EXPECT_EQ(refusal({.op = "relu", .in = {x}, .after = {TaskId{3}}}),
            "invalid_dag: task \"t\": task #3 is not of this graph");
  EXPECT_THAT(refusal({.op = "relu", .in = {host}}),
              ::testing::HasSubstr("relu needs \"host\" in device memory; \"upload\" copies"));
  EXPECT_EQ(
      refusal(
          {.op = "relu", .in = {graph.view(wide, 0, {{4}})}, .out = {graph.view(wide, 4, {{4}})}}),
      "invalid_dag: task \"t\": its output \"#5\" partly overlaps its input \"#4\"");
}

TEST(Graph, BadBuffersAreRefused) {
  Graph graph;
  const BufferId x = graph.add_buffer({"x", {{4}}});
  const auto refusal = [&](const BufferSpec& spec) {
    return error_of([&] { graph.add_buffer(spec); });
  };
  EXPECT_EQ(refusal({"x", {{4}}}), "invalid_dag: buffer \"x\": the name is taken");
  EXPECT_EQ(refusal({"b", {{2, -1}}}),
            "invalid_dag: buffer \"b\": shape [2, -1] has a negative dimension");
  EXPECT_EQ(refusal({"b", {{1LL << 40, 1LL << 40}}}),
            "invalid_dag: buffer \"b\": float32[1099511627776, 1099511627776] is too large: a "
            "buffer holds at most 16.0 TiB");
  EXPECT_EQ(refusal({"b", {{1}, DType::kUInt8}, Fill{256}}),
            "invalid_dag: buffer \"b\": uint8 cannot hold 256");
  EXPECT_EQ(refusal({"b", {{1}, DType::kInt32}, Fill{0.5}}),
            "invalid_dag: buffer \"b\": int32 cannot hold 0.5");
  EXPECT_EQ(refusal({"b", {{1}, DType::kFloat16}, Fill{-65520}}),
            "invalid_dag: buffer \"b\": float16 cannot hold -65520");
  EXPECT_EQ(error_of([&] { graph.view(x, 8, {{3}}); }),
            "invalid_dag: buffer \"x\": a view of 12 bytes at offset 8 does not fit in its 16");
  EXPECT_EQ(error_of([&] { graph.view(x, 2, {{1}}); }),
            "invalid_dag: buffer \"x\": offset 2 is not aligned for float32");
}

TEST(Array, ReadsHalfPrecision) {
  const auto bits = std::make_shared<std::array<std::uint16_t, 4>>(
      std::array<std::uint16_t, 4>{0x3e00, 0x8001, 0x7c00, 0x7e00});
  const Array half({{4}, DType::kFloat16}, bits);
  EXPECT_EQ(half.at(0), 1.5);
  EXPECT_EQ(half.at(1), -0x1p-24);
  EXPECT_TRUE(std::isinf(half.at(2)));
  EXPECT_TRUE(std::isnan(half.at(3)));
  EXPECT_EQ(Array({{4}, DType::kBFloat16}, bits).at(0), 0.125);
  EXPECT_EQ(error_of([&] { return half.values<float>(); }),
            "invalid_argument: the array holds float16, not float32");
}

TEST(Text, NamesCannotControlATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b\xc3\xa9"), "a\\u001b[2J\\n\\u009b\xc3\xa9");
  EXPECT_EQ(printable("\x9b\xed\xa0\x80\xe2\x80\xa8\xc3"), R"(\x9b\xed\xa0\x80\u2028\xc3)");
}

TEST(Text, SuggestsOnlyWhatIsNear) {
  const std::array<std::string_view, 3> known{"load", "store", "matmul"};
  EXPECT_EQ(suggestion("lod", known), " (did you mean \"load\"?)");
  EXPECT_EQ(suggestion("MatMul", known), " (did you mean \"matmul\"?)");
  EXPECT_EQ(suggestion("convolve", known), "");
}

}  // namespace
}  // namespace launcher::testing
