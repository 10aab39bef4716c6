#include <gmock/gmock.h>

#include "launcher/inspect.hpp"
#include "launcher/launcher.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Kind = means::Reduction::Kind;

class Meanings : public ::testing::Test {
 protected:
  Meaning of(OpSpec spec) { return meaning_of(graph, graph.add_op(std::move(spec))); }
  std::string adding(Meaning meaning) {
    return error_of([&] {
      graph.add_task({.reads = {x}, .writes = {y}, .meaning = std::move(meaning)},
                     [](const TaskContext&) {});
    });
  }

  Graph graph;
  BufferId x = graph.buffer({2, 3});
  BufferId y = graph.buffer({4, 3});
};

TEST_F(Meanings, AMatmulShowsTranspositionAndItsBiasInStrides) {
  const auto product = std::get<means::Product>(
      of({.op = "matmul", .in = {x, y, graph.buffer({4})}, .fields = {{"transpose_b", true}}}));
  EXPECT_THAT(product.a.strides, ElementsAre(3, 1));
  EXPECT_THAT(product.b.type.shape, ElementsAre(3, 4));
  EXPECT_THAT(product.b.strides, ElementsAre(1, 3));
  EXPECT_THAT(product.output.type.shape, ElementsAre(2, 4));
  EXPECT_EQ(product.addend.value().buffer, 2U);
  EXPECT_THAT(product.addend.value().strides, ElementsAre(0, 1));
}

TEST_F(Meanings, AReductionHasItsAxes) {
  const auto reduction = [&](const char* op, Value::Object fields) {
    const auto found =
        std::get<means::Reduction>(of({.op = op, .in = {x}, .fields = std::move(fields)}));
    return std::pair(found.kind, found.axes);
  };
  using Axes = std::vector<std::size_t>;
  EXPECT_EQ(reduction("sum", {}), std::pair(Kind::kSum, Axes{0, 1}));
  EXPECT_EQ(reduction("mean", {{"axis", 0}}), std::pair(Kind::kMean, Axes{0}));
  EXPECT_EQ(reduction("max", {{"axis", -1}}), std::pair(Kind::kMax, Axes{1}));
  EXPECT_EQ(reduction("softmax", {}), std::pair(Kind::kSoftmax, Axes{1}));
}

TEST_F(Meanings, SlicesAndConcatenationsAreViews) {
  const auto slice =
      std::get<means::View>(of({.op = "slice", .in = {y}, .fields = {{"start", 1}}}));
  EXPECT_EQ(slice.parts.at(0).from.offset, 3);
  const auto concat = std::get<means::View>(of({.op = "concat", .in = {x, y}}));
  EXPECT_EQ(concat.parts.at(1).from.buffer, 1U);
  EXPECT_EQ(concat.parts.at(1).to.offset, 6);
}

TEST_F(Meanings, TheRestArePointwiseOrOpaque) {
  EXPECT_EQ(kind_of(of({.op = "add", .in = {x, 1}})), "pointwise");
  EXPECT_EQ(kind_of(of({.op = "delay", .fields = {{"us", 1}}})), "opaque");
  EXPECT_EQ(kind_of(meaning_of(graph, graph.add_task({}, [](const TaskContext&) {}))), "opaque");
}

TEST_F(Meanings, AnOperationWhoseMeaningIsWrongIsOpaque) {
  Registry registry;
  registry.add({.name = "wrong",
                .infer = [](const OpCall&) { return OpSignature{{{{2}}}}; },
                .meaning = [](const OpCall&) { return means::View{{{{0, {{9}}}, {0, {{9}}}}}}; }});
  graph = Graph(registry);
  EXPECT_EQ(kind_of(of({.op = "wrong", .in = {graph.buffer({2})}})), "opaque");
}

TEST_F(Meanings, AFunctionsIsKeptIfItFitsAndElseRefusedWithItsCause) {
  const Strided in{.type = {{2, 3}}};
  const Strided indices{.type = {{4}, DType::kInt32}};
  const Strided out{.type = {{4, 3}}};
  ASSERT_EQ(adding(means::Gather{in, 0, indices, out}), "no error");
  EXPECT_EQ(kind_of(meaning_of(graph, TaskId{0})), "gather");

  EXPECT_THAT(adding(means::Gather{in, 1, indices, out}), HasSubstr("gives [2, 4], not [4, 3]"));
  EXPECT_THAT(adding(means::Gather{in, 2, indices, out}), HasSubstr("an axis of [2, 3], not 2"));
  EXPECT_THAT(adding(means::Gather{in, 0, in, out}), HasSubstr("cannot index with float32[2, 3]"));
  EXPECT_THAT(adding(means::Product{in, in, out}), HasSubstr("cannot multiply [2, 3] by [2, 3]"));
  EXPECT_THAT(adding(means::Reduction{Kind::kSum, in, {1, 0}, out}), HasSubstr("ascending axes"));
  EXPECT_THAT(adding(means::View{{{in, out}}}), HasSubstr("cannot show float32[2, 3] as"));
  EXPECT_THAT(adding(means::View{{{out, out}}}), HasSubstr("its view reads up to byte 48 of"));
  EXPECT_THAT(error_of([&] {
                graph.add_task({.pointwise = Pointwise(out), .meaning = means::View{}},
                               [](const TaskContext&) {});
              }),
              HasSubstr("a formula or a meaning, not both"));
  EXPECT_EQ(graph.task_count(), 1U);
}

}  // namespace
}  // namespace launcher::testing
