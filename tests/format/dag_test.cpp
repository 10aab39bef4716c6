#include <fmt/format.h>
#include <gmock/gmock.h>

#include "graph/structure.hpp"
#include "ops/cases.hpp"
#include "ops/files.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;

Graph read(std::string_view text) { return read_dag(parse_json(text, "d"), {.source = "d"}); }

std::string refusal(std::string_view text) {
  const std::string error = error_of([&] { read(text); });
  const std::string prefix = "invalid_dag: ";
  return error.starts_with(prefix) ? error.substr(prefix.size()) : "unexpected: " + error;
}

std::string buffer_refusal(const std::string& buffer) {
  return refusal(R"({"tasks": [], "buffers": {"x": )" + buffer + "}}");
}

std::string task_refusal(const std::string& tasks) {
  return refusal(R"({"buffers": {"load": {"shape": [2]}}, "tasks": [)" + tasks + "]}");
}

std::vector<std::string> task_names(const Graph& graph) {
  std::vector<std::string> names(graph.task_count());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = graph.task_name(static_cast<TaskId>(i));
  return names;
}

JobResult run(const Graph& graph) { return Launcher({.device = "cpu"}).run(graph); }

TEST(Buffers, AnExternalOneIsUsedInPlace) {
  const Graph graph = read(R"({"buffers": {"x": {"shape": [], "external": true}},
                               "tasks": [{"op": "neg", "in": "x", "out": "x"}]})");
  float x = 3;
  Launcher({.device = "cpu"}).run(graph, {.bind = {{*graph.find_buffer("x"), &x}}});
  EXPECT_EQ(x, -3);
  EXPECT_EQ(buffer_refusal(R"({"external": true})"), R"(d:1: buffer "x": it needs a "shape")");
  EXPECT_THAT(buffer_refusal(R"({"external": true, "data": 1})"),
              HasSubstr(R"(both "external" and "data")"));
}

TEST(Json, KeepsTheLineOfEachValue) {
  const Value document =
      parse_json("\xEF\xBB\xBF[1\r\n, /* a\nb */ 2.5\n,{\"k\": // c\n\"v\"}]", "d");
  const Value::List& items = document.as_list();
  EXPECT_TRUE(document == Value(Value::List{1, 2.5, Value::Object{{"k", "v"}}}));
  EXPECT_EQ(items[0].line(), 1U);
  EXPECT_EQ(items[1].line(), 3U);
  EXPECT_EQ(items[2].line(), 4U);
  EXPECT_EQ(items[2].as_object()[0].second.line(), 5U);
}

TEST(Json, IsRefusedWithTheLineItsTextAndACause) {
  // The cause is in the parser's own words, which differ between its versions.
  const auto expect = [](const std::string& text, const std::string& start) {
    const std::string message = refusal(text);
    EXPECT_EQ(message.substr(0, start.size()), start);
    EXPECT_GT(message.size(), start.size());
    EXPECT_LT(message.size(), 500U);
  };
  expect("", "d:1: invalid JSON in ``: ");
  expect("{\n\"a\": 1\n\"b\": 2}", "d:3: invalid JSON in `\"b\": 2}`: ");
  expect("[1,\r\n 2,]\r\n", "d:2: invalid JSON in ` 2,]`: ");
  expect("[\n-Infinity]", "d:2: invalid JSON in `-Infinity]`: ");
  expect("[tru\n]", "d:1: invalid JSON in `[tru`: ");
  expect("[\"\x1b\xff\"]", R"(d:1: invalid JSON in `["\u001b\xff"]`: )");
  expect("[1e999]", "d:1: invalid JSON in `[1e999]`: ");
  expect("[\"" + std::string(100'000, 'x'),
         "d:1: invalid JSON in `" + std::string(61, 'x') + "`: ");
  EXPECT_EQ(refusal("{\"a\": 1,\n\"a\": 2}"), "d:2: \"a\" is given twice (first on line 1)");
  EXPECT_EQ(refusal(std::string(100'000, '[')),
            "d:1: lists and objects are nested more than 64 deep");
  EXPECT_EQ(refusal(std::string("{}\0x", 4)),
            "d:1: the text has a zero byte, so it is not JSON in UTF-8; save it as that");
}

TEST(Json, AListPastItsLimitIsRefusedBeforeItsEnd) {
  // No text here is closed, so a parser that got to its end would call it invalid.
  const auto endless = [](const std::string& start, std::size_t items) {
    std::string text = start;
    for (std::size_t i = 0; i < items + 5000; ++i) text += "0,";
    return error_of([&] { parse_json(text, "d", guard_dag); });
  };
  EXPECT_EQ(endless(R"({"buffers": {"x": {"shape": [)", 8),
            R"(invalid_dag: d:1: buffer "x": "shape" has more than 8 items, which is the limit)");
  EXPECT_THAT(endless(R"({"tasks": [{"out": [)", 4096), HasSubstr(R"("out" has more than 4096)"));
  EXPECT_THAT(endless(R"({"name": [)", 1U << 20U), HasSubstr(R"("name" is not a field that can)"));
  EXPECT_THAT(endless("[", 1U << 20U), HasSubstr("expected an object"));
  EXPECT_THAT(endless(R"({"buffers": {"shape": {"data": [)", 1U << 20U), HasSubstr("invalid JSON"));
}

/// `count` times `item`, with commas between.
std::string repeated(const std::string& item, std::size_t count) {
  std::string text = item;
  for (std::size_t i = 1; i < count; ++i) text.append(",").append(item);
  return text;
}

constexpr std::size_t kLong = 1'100'000;

std::string guarded(const std::string& text) {
  return error_of([&] { parse_json(text, "d", guard_dag); });
}

TEST(Json, LongDataThatCannotBeRightIsRefusedWhileItIsRead) {
  // No text is closed, so none of these causes can come from the reader.
  const auto buffer = [](const std::string& text) {
    return guarded(R"({"buffers": {"x": )" + text);
  };
  const std::string zeros = repeated("0", kLong);
  const std::string pairs = repeated("[0,0]", kLong / 3);
  EXPECT_THAT(
      buffer(R"({"shape": 3.0, "data": [)" + zeros),
      HasSubstr(R"(d:1: buffer "x": it is declared with the shape [3], but its data begins)"));
  for (const std::string& text :
       {R"({"shape": [2000, 2000], "data": [)" + zeros, R"({"shape": [1, 5], "data": [[)" + zeros,
        R"({"shape": [9000000, 3], "data": [)" + pairs}) {
    EXPECT_THAT(buffer(text), HasSubstr("but its data begins as")) << text.substr(0, 40);
  }
  EXPECT_THAT(buffer(R"({"shape": 1100001, "data": [)" + zeros + "]"), HasSubstr("has [1100000]"));
  EXPECT_THAT(buffer(R"({"data": [)" + zeros + R"(], "shape": [3]})"), HasSubstr("has [1100000]"));
  for (const std::string& data : {"[[0],[" + zeros, "[[0]," + zeros, "[0," + pairs, "[0,[" + zeros,
                                  "[[0,0,0]," + pairs, "[" + pairs + ",[0]]"}) {
    EXPECT_THAT(buffer(R"({"data": )" + data), HasSubstr("is ragged")) << data.substr(0, 20);
  }
  for (const char* start : {"[null,", "[true,", R"(["1",)", "[{},", R"({"a": [)"}) {
    EXPECT_THAT(buffer(R"({"data": )" + (start + zeros)), HasSubstr("not a number")) << start;
  }
}

TEST(Json, ALongListWhereObjectsBelongIsRefusedWhileItIsRead) {
  const std::string zeros = repeated("0", kLong);
  for (const char* start : {"[[", R"({"buffers": {"x": [)", R"({"tasks": [[)"}) {
    EXPECT_THAT(guarded(start + zeros), HasSubstr("expected an object with a few fields")) << start;
  }
  EXPECT_THAT(guarded(R"({"buffers": [)" + zeros), HasSubstr("must be an object of objects"));
  EXPECT_THAT(guarded(R"({"tasks": [)" + zeros), HasSubstr("must be a list of objects"));
}

TEST(Json, LongListsThatAreRightPassTheGuard) {
  const auto shape = [](const std::string& buffer) {
    const std::string text = R"({"tasks": [], "buffers": {"x": )" + buffer + "}}";
    return read_dag(parse_json(text, "d", guard_dag)).type(BufferId{0}).shape;
  };
  const std::string row = "[" + repeated(R"("NaN",0.5)", kLong / 2) + "]";
  EXPECT_THAT(shape(R"({"shape": [1, 2, 1.1e6], "data": [[)" + repeated(row, 2) + "]]}"),
              ElementsAre(1, 2, kLong));
  EXPECT_THAT(shape(R"({"data": [)" + repeated("[[1,2],[3,4],[5,6]]", 110'000) +
                    R"(], "shape": [110000, 3, 2]})"),
              ElementsAre(110'000, 3, 2));
  EXPECT_THAT(shape(R"({"shape": [1100000, 0, 5], "data": [)" + repeated("[]", kLong) + "]}"),
              ElementsAre(kLong, 0, 5));
  EXPECT_THAT(guarded(R"({"tasks": [)" + repeated(R"({"op":"mine"})", kLong / 3)),
              HasSubstr("invalid JSON"));
}

TEST(Buffers, TheDefaultTypeRoundsNoWholeNumber) {
  const auto value = [](const std::string& buffer) {
    const Graph graph = read(R"({"tasks": [], "outputs": "x", "buffers": {"x": )" + buffer + "}}");
    return run(graph).output("x").at(0);
  };
  for (const std::string number : {"16777217", "-16777217.0", "33554450", "100000000000",
                                   "1700000000123456789", "18446744073709541615"}) {
    for (const std::string field : {R"("data": )", R"("shape": 1, "fill": )"}) {
      EXPECT_THAT(buffer_refusal(fmt::format("{{{}{}}}", field, number)),
                  HasSubstr(R"(; give a "dtype")"))
          << number;
    }
  }
  EXPECT_EQ(value(R"({"data": 16777218})"), 16777218);
  EXPECT_EQ(value(R"({"data": 16777217, "dtype": "int32"})"), 16777217);
  EXPECT_EQ(value(R"({"data": 16777217, "dtype": "float32"})"), 16777216);
  EXPECT_EQ(value(R"({"data": 0.1})"), 0.1F);
  EXPECT_EQ(value(R"({"shape": 1, "fill": -1e12})"), -1e12F);
  EXPECT_EQ(value(R"({"shape": 1, "fill": 1e18})"), 1e18F);
  EXPECT_EQ(value(R"({"shape": 1, "fill": -3.4028234663852886e38})"), -0x1.FFFFFEp127);
}

TEST(Dag, AnOperandMayBeAnInfinityUnlessABufferHasThatName) {
  const JobResult result = run(read(R"({"buffers": {"Infinity": {"data": 2}}, "outputs": "y",
    "tasks": [{"op": "maximum", "in": ["Infinity", "-Infinity"], "out": "y"}]})"));
  EXPECT_EQ(result.output("y").at(0), 2);
}

TEST(Dag, RunsTheFirstListedTaskWhosePrerequisitesHaveRun) {
  const Graph graph = read(R"({
    "name": "order",
    "buffers": {"x": {"data": 1}},
    "tasks": [
      {"op": "mul", "in": ["x", 10], "out": "x", "after": "plus"},
      {"id": "first", "op": "mul", "in": ["x", 2], "out": ["x"]},
      {"id": "plus", "op": "add", "in": [0.5, "x"], "out": "x", "notify": true},
      {"op": "neg", "in": "x", "out": "y"}],
    "outputs": "y"})");
  EXPECT_EQ(graph.name(), "order");
  EXPECT_THAT(task_names(graph), ElementsAre("first", "plus", "mul#0", "neg#3"));
  const auto structure = graph::Access::structure(graph);
  EXPECT_TRUE(structure->tasks[1].notify);
  EXPECT_THAT(structure->tasks[2].after, ElementsAre(TaskId{1}));
  EXPECT_EQ(run(graph).output("y").at(0), -25);
}

TEST(Dag, BuffersTakeEachKindOfContents) {
  TemporaryFolder folder;
  save_npy(folder.path() / "w.npy", Array({2}, std::vector<float>{1.5F, 257}));
  const JobResult result = run(load_dag(folder.write("dag.json", R"({
    "version": 1.0,
    "buffers": {
      "zeros": {"shape": [2.0], "memory": "pinned"},
      "fill": {"shape": 1e0, "fill": "-Infinity", "dtype": "float16"},
      "data": {"data": [[1, "NaN"], ["Infinity", 0.25]], "shape": [2, 2]},
      "exact": {"data": [9007199254740993], "dtype": "int64"},
      "empty": {"data": [], "shape": [0, 3]},
      "file": {"file": "w.npy"},
      "narrow": {"file": "w.npy", "dtype": "bfloat16"},
      "unit": {"shape": [], "random": 5},
      "scaled": {"shape": [], "random": 5, "scale": 4}},
    "tasks": [],
    "outputs": ["zeros", "fill", "data", "exact", "empty", "file", "narrow", "unit", "scaled"]})")));
  EXPECT_THAT(values_of(result.output("zeros")), ElementsAre(0, 0));
  EXPECT_THAT(values_of(result.output("fill")), ElementsAre(-HUGE_VAL));
  EXPECT_THAT(values_of(result.output("data")), ElementsAre(1, IsNan(), HUGE_VAL, 0.25));
  EXPECT_EQ(result.output("exact").values<std::int64_t>()[0], 9007199254740993);
  EXPECT_EQ(to_string(result.output("empty").type()), "float32[0, 3]");
  EXPECT_THAT(values_of(result.output("file")), ElementsAre(1.5, 257));
  EXPECT_THAT(values_of(result.output("narrow")), ElementsAre(1.5, 256));
  EXPECT_NE(result.output("unit").at(0), 0);
  EXPECT_EQ(result.output("scaled").at(0), 4 * result.output("unit").at(0));
}

TEST(Dag, ABadDocumentIsRefused) {
  EXPECT_EQ(refusal("[]"), "d:1: expected an object, found a list");
  EXPECT_EQ(refusal("{}"), "d:1: a DAG needs \"tasks\"");
  EXPECT_EQ(refusal(R"({"new": 1, "version": 2})"), "d:1: this launcher reads version 1, not 2");
  EXPECT_EQ(refusal(R"({"task": []})"), R"(d:1: unknown field "task" (did you mean "tasks"?))");
  EXPECT_EQ(refusal(R"({"tasks": {}})"), "d:1: \"tasks\": expected a list, found an object");
  EXPECT_EQ(refusal(R"({"tasks": [], "outputs": ["y"]})"),
            R"(d:1: "outputs" lists "y", which nothing declares or writes)");
  const TemporaryFolder folder;
  EXPECT_EQ(folder.hide_path(error_of([&] { load_dag(folder.path()); })),
            "invalid_dag: DIR: cannot read it: Is a directory");
}

TEST(Dag, ABadBufferIsRefused) {
  const std::string x = "d:1: buffer \"x\": ";
  EXPECT_EQ(buffer_refusal("{}"), x + R"(it needs a "shape", a "file" or "data")");
  EXPECT_EQ(buffer_refusal(R"({"shap": [1]})"),
            x + R"(unknown field "shap" (did you mean "shape"?))");
  EXPECT_EQ(buffer_refusal(R"({"data": [1], "fill": 1})"),
            x + R"(it cannot have both "data" and "fill")");
  EXPECT_EQ(buffer_refusal(R"({"shape": [1], "scale": 2})"),
            x + R"("scale" goes only with "random")");
  EXPECT_EQ(buffer_refusal(R"({"shape": [1.5]})"),
            x + "\"shape\": expected a whole number, found the number 1.5");
  EXPECT_EQ(buffer_refusal(R"({"shape": [-1]})"), x + "shape [-1] has a negative dimension");
  EXPECT_THAT(buffer_refusal(R"({"shape": [1e10, 1e10]})"), HasSubstr("is too large"));
  EXPECT_EQ(buffer_refusal(R"({"data": [[1, 2], [3]]})"),
            x + "\"data\" is ragged: expected a list of 2, found a list of 1");
  EXPECT_EQ(buffer_refusal(R"({"data": [1, [2]]})"),
            x + "\"data\" is ragged: expected a number, found a list of 1");
  EXPECT_EQ(buffer_refusal(R"({"data": [256], "dtype": "uint8"})"),
            x + "\"data\": uint8 cannot hold 256");
  EXPECT_EQ(buffer_refusal(R"({"data": [3e38, "Infinity", -1e39]})"),
            x + "\"data\": float32 cannot hold -1e+39");
  EXPECT_EQ(buffer_refusal(R"({"shape": [], "fill": 70000, "dtype": "float16"})"),
            x + "\"fill\": float16 cannot hold 70000");
  EXPECT_EQ(buffer_refusal(R"({"shape": [], "random": 1, "scale": 1e39})"),
            x + "float32 cannot hold 1e+39");
  EXPECT_EQ(buffer_refusal(R"({"data": [-9223372036854775809], "dtype": "int64"})"),
            x + "\"data\": int64 cannot hold -9.223372036854776e+18");
  EXPECT_EQ(parse_json("9007199254740993.0", "d").as_integer(), 9007199254740993);
  EXPECT_EQ(buffer_refusal(R"({"data": [1, 2], "shape": [3]})"),
            x + "it is declared as float32[3], but its data holds float32[2]");
  EXPECT_EQ(buffer_refusal(R"({"shape": [1], "memory": "gpu"})"),
            x + R"("memory": expected "device", "host" or "pinned", found "gpu")");
  EXPECT_EQ(buffer_refusal(R"({"file": "absent.npy"})"),
            x + "cannot read \"./absent.npy\": No such file or directory");
}

TEST(Dag, ABadTaskIsRefused) {
  EXPECT_EQ(
      task_refusal("\n\n"
                   R"({"id": "blur", "op": "neg", "in": ["lod"]})"),
      R"(d:3: task "blur" reads "lod", which nothing declares or writes (did you mean "load"?))");
  EXPECT_EQ(task_refusal(R"({"op": "neg", "in": "y"}, {"op": "neg", "in": "load", "out": "y"})"),
            R"(d:1: task "neg#0" reads "y" before task "neg#1" creates it)");
  EXPECT_EQ(task_refusal("{}"), "d:1: task #0: it needs an \"op\"");
  EXPECT_EQ(task_refusal(R"({"op": "rleu"})"),
            R"(d:1: task "rleu#0": unknown operation "rleu" (did you mean "relu"?))");
  EXPECT_EQ(task_refusal(R"({"op": "sum", "axes": 1})"),
            R"(d:1: task "sum#0": unknown field "axes" (did you mean "axis"?))");
  EXPECT_EQ(task_refusal(R"({"op": "add", "in": "load"})"),
            "d:1: task \"add#0\": add takes 2 inputs, not 1");
  EXPECT_EQ(task_refusal(R"({"id": "a", "op": "neg"}, {"id": "a", "op": "neg"})"),
            "d:1: tasks #0 and #1 are both called \"a\"");
  EXPECT_EQ(task_refusal(R"({"id": "left", "op": "neg", "after": "lft"})"),
            R"(d:1: task "left" comes after "lft", which is not a task (did you mean "left"?))");
  EXPECT_EQ(task_refusal(R"({"id": "last", "op": "neg", "after": "scale"},
                            {"id": "scale", "op": "neg", "after": "sum"},
                            {"id": "sum", "op": "neg", "after": "scale"})"),
            "d: tasks wait on each other: scale -> sum -> scale");
}

TEST(Dag, AKernelsArgumentsGiveItsReadsAndWrites) {
  const std::string kernel = R"({"id": "k", "op": "kernel", "source": ["a", "b"], "entry": "k", )";
  const Graph graph =
      read(R"({"buffers": {"a": {"shape": 1}, "b": {"shape": 1}, "c": {"shape": 1}},
    "tasks": [)" +
           kernel + R"("args": [{"in": "a"}, {"int32": 1}, {"out": "b"}, {"inout": "c"}]}]})");
  const auto structure = graph::Access::structure(graph);
  EXPECT_THAT(structure->tasks[0].reads, ElementsAre(BufferId{0}, BufferId{2}));
  EXPECT_THAT(structure->tasks[0].writes, ElementsAre(BufferId{1}, BufferId{2}));

  EXPECT_EQ(
      task_refusal(kernel + R"("args": [{"out": "new"}]})"),
      R"(d:1: task "k" writes "new", whose shape a kernel cannot give: declare it in "buffers")");
  EXPECT_EQ(task_refusal(kernel + R"("args": [{"flot32": 1}]})"),
            R"(d:1: task "k": argument 1: unknown field "flot32" (did you mean "float32"?))");
  EXPECT_EQ(task_refusal(kernel + R"("grid": [1, 1, 1, 1]})"),
            R"(d:1: task "k": "grid": expected 1 to 3 numbers, found 4)");
  EXPECT_EQ(
      task_refusal(kernel + fmt::format(R"("args": [{}]}})", fmt::join(std::vector(4097, 0), ","))),
      R"(d:1: task "k": "args" has 4097 items, and the limit is 4096)");
}

TEST(Dag, ALongChainThatIsListedBackwardsNeedsNoRecursion) {
  constexpr int kTasks = 100'000;
  std::string text = R"({"tasks": [)";
  for (int i = kTasks - 1; i > 0; --i) {
    text += fmt::format(R"({{"id": "t{}", "op": "delay", "us": 0, "after": "t{}"}},)", i, i - 1);
  }
  const Graph graph = read(text + R"({"id": "t0", "op": "delay", "us": 0}]})");
  EXPECT_EQ(graph.task_name(TaskId{0}), "t0");
  EXPECT_EQ(graph.task_name(TaskId{kTasks - 1}), "t99999");
}

TEST(Dag, TheExamplesAreValid) {
  const std::filesystem::path examples =
      folder_from("LAUNCHER_SOURCE_DIR", SOURCE_DIR) / "examples";
  for (const char* file : {"kernel/saxpy.json", "workloads/copy-and-compute.json",
                           "workloads/copy-and-compute-pinned.json", "workloads/saturated.json"}) {
    EXPECT_EQ(load_dag(examples / file).output_names().size(), 1U) << file;
  }
}

}  // namespace
}  // namespace launcher::testing
