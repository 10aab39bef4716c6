#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>

#include "support/devices.hpp"
#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;
using ::testing::StartsWith;

constexpr const char* kMisspeltDag = R"({"buffers": {"load": {"data": [1]}},
"tasks": [
  {"id": "blur", "op": "neg", "in": ["lod"], "out": "y"}]})";

/// Each test holds for both `run` and `submit`.
class RunOrSubmit : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "submit") daemon_.emplace();
  }

  [[nodiscard]] Words command(Words words) const {
    words.insert(words.begin(), {program("launcherctl"), GetParam()});
    if (daemon_) {
      words.insert(words.end(), {"--socket", daemon_->socket()});
    } else {
      words.insert(words.end(), {"--device", "cpu", "--plugin", test_plugin()});
    }
    return words;
  }

  [[nodiscard]] Outcome ctl(const Words& words, const std::string& input = {}) const {
    const Words all = command(words);
    return launcherctl(folder_, {all.begin() + 1, all.end()}, {.input = input});
  }

  TempFolder folder_;
  std::optional<Daemon> daemon_;
};
INSTANTIATE_TEST_SUITE_P(Commands, RunOrSubmit, ::testing::Values("run", "submit"),
                         [](const auto& test) { return test.param; });

TEST_P(RunOrSubmit, PrintsTasksDeviceTimeAndResult) {
  const Outcome outcome = ctl({"-", "--mode", "serial"}, small_dag());
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out,
              MatchesRegex("job 1: small, 3 tasks\ndevice: cpu [^\n]*\n"
                           "  done +left [^\n]*\n  done +right [^\n]*\n  done +join [^\n]*\n"
                           "done in [0-9.]+ [um]?s, mode serial\n"
                           "y: float32.3. = .3.0, 8.0, 15.0.\n"));
}

TEST_P(RunOrSubmit, JsonHasAJobEventForEachRepeat) {
  const std::vector<ipc::Event> events =
      parse_events(ctl({"-", "--json", "--repeat", "4"}, small_dag()).out);
  ASSERT_EQ(events.size(), 4 * 5);
  for (int run = 0; run < 4; ++run) {
    EXPECT_EQ(output_field(events[5 * run + 4], "y", "data"), "[3.0,8.0,15.0]");
  }
}

TEST_P(RunOrSubmit, ManyTasksOrRunsGiveFewLines) {
  const std::string tasks = ctl({"-"}, delay_chain(1000, 0)).out;
  EXPECT_THAT(tasks, HasSubstr("... and 960 more done"));
  EXPECT_EQ(std::count(tasks.begin(), tasks.end(), '\n'), 44);
  const std::string runs = ctl({"-", "--repeat", "300", "--fusion", "off"}, small_dag()).out;
  EXPECT_THAT(runs, ContainsRegex("300 runs done.*\nmedian [0-9.]+ [um]?s, mode [a-z]+ .settled."));
  EXPECT_EQ(std::count(runs.begin(), runs.end(), '\n'), 5);
}

TEST_P(RunOrSubmit, InputsAreRelativeToTheDagAndOutputsToTheCaller) {
  folder_.write("my dags/dag.json", R"({"buffers": {"x": {"file": "x.npy"}}, "outputs": ["y"],
                                        "tasks": [{"op": "neg", "in": ["x"], "out": "y"}]})");
  save_npy(folder_ / "my dags/x.npy", Array({5000}, std::vector<float>(5000, 3)));
  EXPECT_THAT(ctl({"my dags/dag.json"}).out, HasSubstr("too large to print (--out DIR saves it)"));
  EXPECT_THAT(ctl({"my dags/dag.json", "--out", "new/out"}).out, EndsWith("/new/out/y.npy\n"));
  EXPECT_EQ(load_npy(folder_ / "new/out/y.npy").at(4999), -3);
}

TEST_P(RunOrSubmit, BadInputExitsWithTwoAndNamesThePlace) {
  folder_.write("dag.json", kMisspeltDag);
  const Outcome file = ctl({"dag.json"});
  EXPECT_EQ(file.status, 2);
  EXPECT_THAT(file.err, AllOf(StartsWith("error: dag.json:3: "), HasSubstr(R"(mean "load"?)")));
  EXPECT_EQ(file.err, launcherctl(folder_, {"check", "dag.json"}).err);
  EXPECT_THAT(ctl({"-"}, kMisspeltDag).err, StartsWith("error: stdin:3: "));
  folder_.write("latin.json", "{\n\"name\": \"caf\xe9\"}");
  EXPECT_THAT(ctl({"latin.json"}).err, StartsWith("error: latin.json:2: "));
  EXPECT_THAT(ctl({"-"}, read_file(folder_ / "latin.json")).err, HasSubstr(R"(caf\xe9)"));
  std::string utf16;
  for (const char letter : std::string_view(kMisspeltDag)) utf16 += {letter, '\0'};
  EXPECT_THAT(ctl({"-"}, utf16).err, HasSubstr("not JSON in UTF-8; save it as that"));
  EXPECT_EQ(ctl({"-"}, "\xff\xfe" + utf16).err, ctl({"-"}, kMisspeltDag).err);
  std::filesystem::resize_file(folder_ / "dag.json", (256 << 20) + 1);
  EXPECT_THAT(ctl({"dag.json"}).err, HasSubstr("it is longer than 256"));

  const Outcome absent = ctl({"absent.json", "--json"});
  EXPECT_EQ(absent.status, 2);
  EXPECT_EQ(problem(parse_events(absent.out).at(0)),
            "invalid_dag: absent.json: cannot read it: No such file or directory");
}

TEST_P(RunOrSubmit, AFailedJobExitsWithOneAndNamesStayText) {
  const Outcome outcome = ctl({"-"}, R"({"name": "\u001b[2J", "tasks": [
      {"id": "a\u001b[2J\nb", "op": "fail", "text": "no \u001b[2J luck"}]})");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr(R"(failed    a\u001b[2J\nb)"));
  EXPECT_THAT(outcome.err, HasSubstr("luck"));
  EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr("\x1b")));
}

TEST_P(RunOrSubmit, ALongJobShowsABarOnATerminalAndCtrlCCancelsIt) {
  Process process(command({"-"}), folder_, {.input = endless_dag(), .terminal = true});
  await("the bar", [&] { return process.err().find("/4000 tasks") != std::string::npos; });
  process.signal(SIGINT);
  const Outcome outcome = process.wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("cancelled after"), Not(HasSubstr("\r"))));
  EXPECT_THAT(outcome.err, EndsWith("\r\x1b[K"));
}

TEST_P(RunOrSubmit, ALongLoopShowsItsRoundsOnATerminal) {
  const std::string dag = R"({"tasks": [{"id": "spin", "op": "repeat", "times": 9000,
                                         "tasks": [{"op": "delay", "us": 1000}]}]})";
  Process process(command({"-"}), folder_, {.input = dag, .terminal = true});
  await("the bar", [&] { return process.err().find("/9000 rounds of spin") != std::string::npos; });
  process.signal(SIGINT);
  EXPECT_THAT(process.wait().out, ContainsRegex("cancelled +spin .* rounds\n"));
}

TEST_P(RunOrSubmit, HardwareQueuesAreRaisedUnlessTheUserChose) {
  const std::string name = "CUDA_DEVICE_MAX_CONNECTIONS";
  const std::string dag = R"({"tasks": [{"op": "fail_with_variable", "text": ")" + name + "\"}]}";
  for (const std::string& setting : {name, name + "=4"}) {
    const ProcessOptions options{.environment = {setting}, .input = dag};
    if (daemon_) daemon_.emplace(Words{}, options);
    EXPECT_THAT(Process(command({"-"}), folder_, options).wait().err,
                HasSubstr(setting == name ? name + "=32" : setting));
  }
}

TEST_P(RunOrSubmit, TraceHasEveryTaskAndABadPathIsRefusedBeforeTheRun) {
  EXPECT_EQ(ctl({"-", "--trace", "trace.json", "--fusion", "off"}, small_dag()).status, 0);
  const std::string trace = to_json(parse_json(read_file(folder_ / "trace.json"), "trace"));
  EXPECT_THAT(trace, AllOf(HasSubstr("traceEvents"), HasSubstr("left"), HasSubstr("join")));
  const Outcome refused = ctl({"-", "--trace", "absent/trace.json"}, small_dag());
  EXPECT_EQ(refused.status, 2);
  EXPECT_EQ(refused.out, "");
  EXPECT_THAT(refused.err, HasSubstr("absent/trace.json\": No such file"));
  EXPECT_THAT(ctl({"-", "--trace", "."}, small_dag()).err, HasSubstr("it is a folder"));
}

TEST_P(RunOrSubmit, ATraceReplacesNothingThatTheRunReadsOrSaves) {
  const std::string dag = R"({"buffers": {"x": {"file": "x.npy"}}, "tasks": [], "outputs": "x"})";
  folder_.write("dag.json", dag);
  save_npy(folder_ / "x.npy", Array({1}, std::vector<float>{4}));
  fs::create_symlink("x.npy", folder_ / "link");
  fs::create_symlink("out/x.npy", folder_ / "to-output");
  fs::create_directory_symlink("out", folder_ / "to-out");
  for (const char* file :
       {"dag.json", "./x.npy", "link", "out/x.npy", "to-output", "to-out/x.npy"}) {
    const Outcome outcome = ctl({"dag.json", "--out", "out", "--trace", file});
    EXPECT_EQ(outcome.status, 2) << file;
    EXPECT_THAT(outcome.err, HasSubstr("choose another name"));
  }
  Words redirected = command({"-", "--trace", "dag.json"});
  redirected.insert(redirected.begin(), {"sh", "-c", R"("$@" <dag.json)", "sh"});
  EXPECT_THAT(Process(redirected, folder_).wait().err, HasSubstr("choose another name"));
  EXPECT_EQ(read_file(folder_ / "dag.json"), dag);
  EXPECT_EQ(load_npy(folder_ / "x.npy").at(0), 4);
}

TEST_P(RunOrSubmit, AnOutputReplacesNoFileThatTheRunReads) {
  save_npy(folder_ / "x.npy", Array({1}, std::vector<float>{4}));
  fs::create_symlink("x.npy", folder_ / "link.npy");
  fs::create_directory_symlink(".", folder_ / "here");
  for (const std::string file : {"x.npy", "link.npy"}) {
    folder_.write("dag.json", R"({"buffers": {"w": {"file": ")" + file + R"("}}, "outputs": "x",
                                  "tasks": [{"op": "neg", "in": "w", "out": "x"}]})");
    for (const char* out : {".", "here"}) {
      for (const Outcome& outcome : {ctl({"dag.json", "--out", out}),
                                     launcherctl(folder_, {"explain", "dag.json", "--out", out})}) {
        EXPECT_EQ(outcome.status, 2) << file << ' ' << out;
        EXPECT_THAT(outcome.err, HasSubstr("this run reads that file; choose another folder"));
      }
    }
  }
  EXPECT_EQ(load_npy(folder_ / "x.npy").at(0), 4);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(ctl({"dag.json", "--out", "out"}).status, 0);
  EXPECT_EQ(load_npy(folder_ / "out/x.npy").at(0), -4);
}

TEST_P(RunOrSubmit, FilesFollowTheCallersUmask) {
  Words words = command({"-", "--out", "out", "--trace", "trace.json"});
  words.insert(words.begin(), {"sh", "-c", R"(umask 027; exec "$@")", "sh"});
  ASSERT_EQ(Process(words, folder_, {.input = small_dag()}).wait().status, 0);
  EXPECT_EQ(fs::status(folder_ / "out").permissions(), fs::perms(0750));
  EXPECT_EQ(fs::status(folder_ / "out/y.npy").permissions(), fs::perms(0640));
  EXPECT_EQ(fs::status(folder_ / "trace.json").permissions(), fs::perms(0640));
}

TEST_P(RunOrSubmit, FusionCanBeForcedEitherWay) {
  for (const std::string fusion : {"on", "off"}) {
    const std::vector<ipc::Event> events =
        parse_events(ctl({"-", "--json", "--fusion", fusion}, small_dag()).out);
    ASSERT_EQ(events.size(), 5);
    EXPECT_EQ(events[4].at("fused").as_bool(), fusion == "on");
    EXPECT_EQ(output_field(events[4], "y", "data"), "[3.0,8.0,15.0]");
  }
}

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
