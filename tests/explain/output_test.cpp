#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "explain/constructed.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

const Value& member(const Value& object, std::string_view name) {
  const Value* found = find(object.as_object(), name);
  if (found == nullptr) throw std::runtime_error("no member " + std::string(name));
  return *found;
}

// Two branches and a join.
Model diamond() {
  Model model = branches(2, 1, 500);
  model.add(0, 250).depends_on = {0, 1};
  return model;
}

TEST(Report, JsonHasTheVerdictAndFindings) {
  const std::string text = report_json(explain(diamond().evidence(Mode::kThreads)));
  EXPECT_EQ(text.find('\n'), text.size() - 1);
  const Value report = parse_json(text, "report");
  EXPECT_EQ(member(report, "verdict").as_string(), "overlapped");
  EXPECT_NEAR(member(report, "speedup_over_serial").as_number(), 1272.0 / 771, 0.001);
  const Value& finding = member(report, "findings").as_list().at(0);
  EXPECT_EQ(member(finding, "code").as_string(), "overlapped");
  EXPECT_EQ(member(finding, "tasks").as_list().size(), 2U);
  EXPECT_THAT(member(finding, "advice").as_string(), HasSubstr("shorten these tasks"));
}

TEST(Report, TextSaysWhyAutoChose) {
  Evidence evidence = diamond().evidence(Mode::kThreads);
  evidence.requested = Mode::kAuto;
  evidence.trials = {{Mode::kSerial, "serial", false, 8, 1272, false},
                     {Mode::kThreads, "threads", true, 8, 771, true}};
  const std::string text = report_text(explain(evidence));
  EXPECT_THAT(text, HasSubstr("time            771 us, against 1.27 ms in serial: 1.65x\n"));
  EXPECT_THAT(text, HasSubstr("*   771 us  threads, fused\n                -  1.27 ms  serial\n"));
}

TEST(Drawing, ChromeTraceHasRowsSlicesAndArrows) {
  const Value trace = parse_json(chrome_trace(diamond().run(Mode::kThreads, true)), "trace");
  std::map<std::int64_t, std::string> rows;
  std::vector<std::string> seen;
  for (const Value& event : member(trace, "traceEvents").as_list()) {
    const std::string& name = member(event, "name").as_string();
    std::string& row = rows[member(event, "tid").as_integer()];
    if (name == "thread_name") row = member(member(event, "args"), "name").as_string();
    std::string phase = member(event, "ph").as_string();
    if (phase != "M") seen.push_back(phase.append(" ").append(name).append(" on ").append(row));
  }
  EXPECT_THAT(seen, ElementsAre("X t0 on worker 0", "X t2 on worker 0", "X t1 on worker 1",
                                "X t0 on stream 0", "X t2 on stream 0", "X t1 on stream 1",
                                "s wait on stream 1", "f wait on stream 0"));
}

TEST(Drawing, TerminalShowsLongTasksByName) {
  EXPECT_EQ(timeline_text(diamond().run(Mode::kReplay, true), 45),
            "\"model\", 3 tasks in replay on a constructed GPU: 774 us traced\n"
            "worker 0     |.                             |\n"
            "stream 0     |[t0================][t2======]|\n"
            "stream 1     |[t1================]          |\n"
            "             0                         774 us\n");
}

TEST(Drawing, LeavesOutWhatDidNotRun) {
  Timeline timeline = diamond().run(Mode::kThreads, true);
  timeline.tasks[1].ran = false;
  for (const std::string& text : {chrome_trace(timeline), timeline_svg(timeline)}) {
    EXPECT_THAT(text, HasSubstr("t2"));
    EXPECT_THAT(text, Not(HasSubstr("t1")));
    EXPECT_THAT(text, Not(HasSubstr("wait")));
  }
  EXPECT_THAT(timeline_svg({}), ::testing::EndsWith("</svg>\n"));
  EXPECT_THAT(timeline_text({}), HasSubstr("0 tasks"));
}

TEST(Names, StayTextEverywhere) {
  // Markup, an escape sequence, a new line, U+009B, U+FFFF, bytes that are not UTF-8, and some that
  // are.
  const std::string name = "<script>&\"{}\x1b[2J\n\xc2\x9b\xef\xbf\xbf\xff\xed\xa0\x80 é";
  Model model = diamond();
  for (TimedTask& task : model.tasks) task.id = task.op = name;
  Evidence evidence = model.evidence(Mode::kThreads);
  evidence.device.description = evidence.chosen.timeline.name = name;
  evidence.warnings = {name};
  evidence.reuse_edges = {{0, 2, name}, {1, 2, name}};
  const Explanation result = explain(evidence);
  const Timeline& timeline = evidence.chosen.timeline;

  for (const std::string& text : {report_text(result), report_json(result), chrome_trace(timeline),
                                  timeline_text(timeline), timeline_svg(timeline)}) {
    EXPECT_EQ(text.find_first_of("\x1b\x9b\xbf\xff\xed"), std::string::npos) << text;
    EXPECT_THAT(text, Not(HasSubstr("[2J\n")));
    EXPECT_THAT(text, HasSubstr("script"));
  }
  EXPECT_THAT(timeline_svg(timeline), Not(HasSubstr("<script")));
  EXPECT_THAT(timeline_svg(timeline), HasSubstr("&#60;script&#62;&#38;"));
  EXPECT_THAT(timeline_svg(timeline), HasSubstr("é"));
  EXPECT_NO_THROW(parse_json(chrome_trace(timeline), "trace"));
  const Value report = parse_json(report_json(result), "report");
  EXPECT_THAT(member(report, "critical_path").as_list().at(0).as_string(),
              StartsWith("<script>&\"{}\x1b[2J\n"));
}

TEST(EvidenceFile, KeepsWhatIsReportedAndRefusesAnythingElse) {
  const std::string file = ::testing::TempDir() + "evidence-" + std::to_string(getpid()) + ".json";
  Evidence evidence = diamond().evidence(Mode::kReplay);
  evidence.labels = {"left", "right"};
  evidence.reuse_edges = {{0, 2, "x"}};
  evidence.trials = {{Mode::kReplay, "replay", false, 8, 771, true}};
  save_evidence(file, evidence);
  const Evidence loaded = load_evidence(file);
  EXPECT_EQ(report_json(explain(loaded)), report_json(explain(evidence)));
  EXPECT_EQ(chrome_trace(loaded.chosen.timeline), chrome_trace(evidence.chosen.timeline));

  for (const char* text : {"", "[1", "{}", R"({"version": 2})", R"({"version":1,"evidence":[]})"}) {
    std::ofstream(file) << text;
    EXPECT_THAT(error_of([&] { load_evidence(file); }), HasSubstr("is not saved evidence")) << text;
  }
  std::filesystem::remove(file);
  EXPECT_THAT(error_of([&] { load_evidence(file); }), HasSubstr("No such file"));
  EXPECT_THAT(error_of([&] { load_evidence(::testing::TempDir()); }), HasSubstr("Is a directory"));
  EXPECT_THAT(error_of([&] { save_evidence(file + "/x", evidence); }), StartsWith("io_error"));
}

}  // namespace
}  // namespace launcher::testing
