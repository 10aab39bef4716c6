#include <gmock/gmock.h>

#include "support/devices.hpp"
#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Example : public OnEachDevice {};
LAUNCHER_ON_EACH_DEVICE(Example);

TEST_P(Example, TwoBranchesMatchesASerialRunOnTheCpu) {
  const TempFolder folder;
  const std::string dag = source_file("examples/two-branches.json");
  const Outcome outcome =
      launcherctl(folder, {"run", dag, "--device", GetParam(), "--repeat", "50", "--out", "."});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const JobResult expected = Launcher({.device = "cpu"}).run(load_dag(dag), {Mode::kSerial});
  const Array y = load_npy(folder / "y.npy");
  ASSERT_EQ(y.type(), expected.output("y").type());
  for (std::size_t i = 0; i < y.type().elements(); ++i) {
    EXPECT_NEAR(y.at(i), expected.output("y").at(i), 1e-5);
  }
}

TEST_P(Example, ExplainNamesAChainAndWritesItsFiles) {
  const TempFolder folder;
  folder.write("dag.json", delay_chain(3, 3000));
  const Outcome json = launcherctl(folder, {"explain", "dag.json", "--device", GetParam(), "--json",
                                            "--svg", "a.svg", "--trace", "trace.json"});
  ASSERT_EQ(json.status, 0) << json.err;
  EXPECT_EQ(to_json(*find(parse_json(json.out, "report").as_object(), "verdict")),
            R"("dependency_chain")");
  EXPECT_THAT(read_file(folder / "a.svg"), HasSubstr("</svg>"));
  EXPECT_THAT(read_file(folder / "trace.json"), HasSubstr("t2"));

  const Outcome text = launcherctl(
      folder, {"explain", "-", "--device", GetParam(), "--mode", "serial", "--out", "."},
      {.input = small_dag()});
  EXPECT_THAT(text.out, HasSubstr("stream")) << text.err;
  EXPECT_EQ(load_npy(folder / "y.npy").at(2), 15);
  EXPECT_EQ(launcherctl(folder, {"explain", "dag.json", "--svg", "."}).status, 2);
}

TEST_P(Example, ExplainStandsZerosInForExternalBuffersButSavesNoOutputsOfThem) {
  const TempFolder folder;
  folder.write("dag.json", R"({"buffers": {"w": {"shape": 4, "external": true},
                                           "h": {"shape": 4, "external": true, "memory": "host"}},
    "tasks": [{"op": "neg", "in": "w", "out": "w"}, {"op": "download", "in": "w", "out": "h"}]})");
  const Outcome outcome = launcherctl(folder, {"explain", "dag.json", "--device", GetParam()});
  EXPECT_THAT(outcome.out, HasSubstr("verdict"));
  EXPECT_THAT(outcome.err, HasSubstr("zeros stand in for 2 external buffers"));
  EXPECT_THAT(launcherctl(folder, {"explain", "dag.json", "--out", "."}).err,
              HasSubstr("leave out --out"));
}

TEST(Launcherctl, ExplainsReportsReplaceNeitherItsInputsNorEachOther) {
  const TempFolder folder;
  folder.write("dag.json", R"({"tasks": [{"op": "kernel", "module": "k/k.cu", "entry": "k"}]})");
  folder.write("k/k.cu", "#include \"../helper.cuh\"\n");
  folder.write("helper.cuh", "// mine");
  for (const char* option : {"--trace", "--svg", "--evidence"}) {
    for (const char* file : {"dag.json", "k/k.cu", "helper.cuh"}) {
      EXPECT_THAT(launcherctl(folder, {"explain", "dag.json", option, file}).err,
                  HasSubstr("choose another name"))
          << option << ' ' << file;
    }
  }
  EXPECT_THAT(launcherctl(folder, {"explain", "dag.json", "--svg", "a", "--trace", "./a"}).err,
              HasSubstr("choose another name"));
  fs::create_symlink("a", folder / "link");
  EXPECT_THAT(launcherctl(folder, {"explain", "dag.json", "--svg", "a", "--evidence", "link"}).err,
              HasSubstr("choose another name"));
  EXPECT_EQ(read_file(folder / "helper.cuh"), "// mine");
}

TEST(PythonClient, PrintsTheResult) {
  const Daemon daemon;
  const Outcome outcome =
      Process({"python3", source_file("examples/client.py"), daemon.socket()}, daemon.folder())
          .wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, EndsWith("join done\ny = [3.0, 8.0, 15.0]\n"));
}

TEST(Launcherctl, UsageMistakesExitWithTwo) {
  const TempFolder folder;
  const std::vector<std::pair<Words, std::string>> cases{
      {{}, "--help"},
      {{"sumbit", "x"}, R"((did you mean "submit"?))"},
      {{"run"}, "DAG"},
      {{"run", "x", "--repaet", "2"}, R"((did you mean "--repeat"?))"},
      {{"run", "x", "--repeat", "0"}, "--repeat"},
      {{"run", "x", "--mode", "thread"}, "threads"},
      {{"run", "x", "--fusion", "yes"}, "auto, on or off"},
      {{"submit", "x", "--priority", "3"}, "from 0 to 2"},
      {{"run", "-", "--device", "gpu"}, "cuda:N"},
      {{"plan", "x", "--dot", "--json"}, "--dot"},
      {{"status", "--socket", ""}, "the path is empty"},
      {{"status", "--socket", std::string(200, 's')}, "too long"},
      {{"cancel", "seven"}, "not a number"},
      {{"check", "."}, "Is a directory"}};
  for (const auto& [words, cause] : cases) {
    const Outcome outcome = launcherctl(folder, words);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
  EXPECT_EQ(launcherctl(folder, {"--version"}).out, "launcherctl " + std::string(version()) + "\n");
}

TEST(Launcherctl, SaysWhyItChoseTheCpu) {
  const TempFolder folder;
  const Outcome outcome = launcherctl(
      folder, {"run", "-"}, {.environment = {"CUDA_VISIBLE_DEVICES="}, .input = small_dag()});
  EXPECT_THAT(outcome.out, ContainsRegex("device: cpu [^\n]*: [^\n]*(CUDA|GPU)"));
}

TEST(Launcherctl, ShowsThePlanThreeWays) {
  const TempFolder folder;
  folder.write("dag.json", small_dag());
  EXPECT_EQ(launcherctl(folder, {"check", "dag.json"}).out,
            "dag.json: ok, 3 tasks, 4 buffers, 1 output\n");
  EXPECT_THAT(launcherctl(folder, {"plan", "dag.json"}).out,
              AllOf(HasSubstr("on 2 streams, 1 wait\npeak memory: "), HasSubstr("waits for"),
                    HasSubstr("one kernel for left, right, join; it never stores l, r\n")));
  EXPECT_THAT(launcherctl(folder, {"plan", "dag.json", "--dot"}).out,
              AllOf(StartsWith("digraph"), HasSubstr("t0 -> t2"), HasSubstr("t1 -> t2"),
                    HasSubstr("t0; t1; t2; }")));
  const std::string json = launcherctl(folder, {"plan", "dag.json", "--json"}).out;
  EXPECT_EQ(to_json(parse_json(json, "plan")) + '\n', json);
  EXPECT_THAT(json, AllOf(HasSubstr(R"("depends_on":["left","right"])"),
                          HasSubstr(R"("unstored":["l","r"])")));
}

TEST(Launcherctl, ShowsTheGraphAfterEachPass) {
  const TempFolder folder;
  folder.write("dag.json", small_dag());
  EXPECT_THAT(
      launcherctl(folder, {"plan", "dag.json", "--passes"}).out,
      AllOf(StartsWith("as written: 3 tasks"), HasSubstr("pointwise l, r -> "),
            HasSubstr("after fuse_pointwise: 1 task"), HasSubstr("; for left, right, join\n"),
            HasSubstr("after merge_duplicates: no change\n")));
  const std::string json = launcherctl(folder, {"plan", "dag.json", "--passes", "--json"}).out;
  EXPECT_EQ(to_json(parse_json(json, "plan")) + '\n', json);
  EXPECT_THAT(json, HasSubstr(R"("origins":["left","right","join"])"));
}

TEST(Launcherctl, NamesStayTextInDot) {
  const TempFolder folder;
  const Outcome outcome =
      launcherctl(folder, {"plan", "--plugin", test_plugin(), "-", "--dot"},
                  {.input = R"({"tasks": [{"id": "\"]\\N&lt;", "op": "fail"}]})"});
  EXPECT_THAT(outcome.out, HasSubstr(R"(label="\"]\\N&amp;lt;\nfail)"));
}

TEST(Launcherctl, NamesStayTextInTheDaemonsLog) {
  Daemon daemon;
  launcherctl(daemon.folder(), {"submit", "-", "--socket", daemon.socket()},
              {.input = R"({"tasks": [{"id": "a\u001b[2J\nb", "op": "lose_device"}]})"});
  daemon.await_status("restarts", 1);
  EXPECT_THAT(daemon.process().err(), AllOf(HasSubstr(R"(a\u001b[2J\nb)"), Not(HasSubstr("\x1b"))));
}

TEST(Launcherctl, OutputThatCannotBeWrittenIsAFailure) {
  const TempFolder folder;
  const Words command{"sh", "-c", R"("$0" plan - >/dev/full)", program("launcherctl")};
  EXPECT_EQ(Process(command, folder, {.input = small_dag()}).wait().status, 1);
}

TEST(Launcherctl, ShowsCancelsAndStops) {
  Daemon daemon;
  const TempFolder& folder = daemon.folder();
  const ProcessOptions options{.environment = {"LAUNCHER_SOCKET=" + daemon.socket()},
                               .input = endless_dag()};
  Process job({program("launcherctl"), "submit", "-"}, folder, options);
  await("the job's number", [&] { return job.out().starts_with("job 1:"); });
  EXPECT_THAT(launcherctl(folder, {"status"}, options).out, HasSubstr("1 open, 0 done"));
  EXPECT_EQ(launcherctl(folder, {"cancel", "2"}, options).status, 2);
  EXPECT_EQ(launcherctl(folder, {"cancel", "1"}, options).out, "cancelling job 1\n");
  EXPECT_EQ(job.wait().status, 1);
  const Outcome status = launcherctl(folder, {"status", "--json"}, options);
  EXPECT_EQ(parse_events(status.out).at(0).integer("jobs_cancelled"), 1);
  EXPECT_EQ(launcherctl(folder, {"stop"}, options).out, "stopped\n");
  EXPECT_FALSE(fs::exists(daemon.socket()));
  EXPECT_EQ(daemon.process().wait().status, 0);
}

TEST(Launcherctl, StoresWatchesAndReleases) {
  Daemon daemon;
  const TempFolder& folder = daemon.folder();
  const ProcessOptions options{
      .environment = {"LAUNCHER_SOCKET=" + daemon.socket()},
      .input = R"({"buffers": {"w": {"shape": [2], "external": true}}, "outputs": ["w"],
                   "tasks": [{"id": "twice", "op": "mul", "in": ["w", 2], "out": "w"}]})"};
  Process watcher({program("launcherctl"), "watch"}, folder, options);
  await("the watcher", [&] { return watcher.out() == "watching\n"; });
  save_npy(folder / "w.npy", Array({2}, std::vector<float>{1, 2}));
  EXPECT_EQ(launcherctl(folder, {"store", "w", "w.npy"}, options).out, "stored\n");
  launcherctl(folder, {"submit", "-", "--priority", "2", "--timeout", "60"}, options);
  EXPECT_THAT(launcherctl(folder, {"submit", "-", "--after", "2"}, options).out,
              EndsWith("[4.0, 8.0]\n"));
  EXPECT_THAT(launcherctl(folder, {"status"}, options).out, HasSubstr("w: float32[2]"));
  EXPECT_EQ(launcherctl(folder, {"release", "w"}, options).status, 0);
  EXPECT_EQ(launcherctl(folder, {"submit", "-"}, options).status, 2);

  ipc::Client client = daemon.connect();
  ask(client, submit_line(R"({"tasks": [{"op": "lose_device"}]})"));
  await("the watcher's return", [&] { return watcher.out().ends_with("\nwatching\n"); });
  launcherctl(folder, {"stop"}, options);
  const Outcome watched = watcher.wait();
  EXPECT_EQ(watched.status, 0) << watched.err;
  EXPECT_THAT(watched.out,
              HasSubstr("job 3: accepted, 1 task\njob 3: task twice done\njob 3: done after "));
  EXPECT_EQ(daemon.process().wait().status, 0);
}

TEST(Launcherctl, ADagPastALimitIsRefusedBeforeItIsRead) {
  Daemon daemon({"--max-tasks", "2", "--max-memory-mib", "1"});
  const TempFolder& folder = daemon.folder();
  const auto refusal = [&](const std::string& dag) {
    return launcherctl(folder, {"submit", "-", "--socket", daemon.socket()}, {.input = dag}).err;
  };
  EXPECT_THAT(refusal(delay_chain(3, 0)), HasSubstr("it has more than 2 tasks"));
  EXPECT_THAT(refusal(delay_chain(1000, 0).substr(0, 40'000)), HasSubstr("more than 2 tasks"));
  const std::string two_tasks = R"({"buffers": {"a": {"data": 1}, "b": {"data": 1}}, "tasks": [
      /*/ {} */ {"op": "delay", "us": 0, "id": "\"},{\\"}, // {}
      {"op": "delay", "us": 0}]})";
  EXPECT_EQ(refusal(two_tasks), "");

  save_npy(folder / "large.npy", Array({2 << 20}, std::vector<std::uint8_t>(2 << 20)));
  for (const std::string buffer : {R"("file": "large.npy")", R"("shape": 1e6, "memory": "host")"}) {
    EXPECT_THAT(refusal(R"({"tasks": [], "buffers": {"x": {)" + buffer + "}}}"),
                HasSubstr("--max-memory-mib"));
  }
  EXPECT_THAT(launcherctl(folder, {"store", "w", "large.npy", "--socket", daemon.socket()}).err,
              HasSubstr("--max-memory-mib"));
}

TEST(Launcherctl, ANamedBufferCanBeBoundTwiceOnlyToBeRead) {
  const Daemon daemon;
  ipc::Client client = daemon.connect();
  ask(client, R"({"request": "store", "name": "a", "buffer": {"data": 3}})");
  const auto add_into = [&](const std::string& out) {
    const std::string dag =
        R"({"buffers": {"a": {"shape": [], "external": true}, "b": {"shape": [], "external": true}},)"
        R"( "tasks": [{"op": "add", "in": ["a", "b"], "out": ")" +
        out + R"("}], "outputs": ")" + out + "\"}";
    return ask(client, submit_line(dag, R"("bind": {"b": "a"})"));
  };
  EXPECT_EQ(output_field(add_into("y"), "y", "data"), "6.0");
  for (const char* out : {"a", "b"}) EXPECT_THAT(problem(add_into(out)), HasSubstr("bound twice"));
}

}  // namespace
}  // namespace launcher::testing
