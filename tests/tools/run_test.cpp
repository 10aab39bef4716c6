// What `launcherctl run` and `launcherctl submit` have in common.
#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>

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

}  // namespace
}  // namespace launcher::testing
