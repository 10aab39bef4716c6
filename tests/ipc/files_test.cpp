// The files that the daemon reads and writes for its clients.
#include <fcntl.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;
using ipc::Client;
using ipc::Event;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class DaemonFiles : public ::testing::Test {
 protected:
  /// Job 1, which saves y = [2, 3] in the folder once the gate opens.
  void start_writer() {
    std::string dag = gate_.dag();
    dag.insert(1, R"("buffers": {"y": {"data": [2, 3]}}, "outputs": "y", )");
    writer_.send_bytes(submit_line(dag, fmt::format(R"("out": "{}/.")", folder_.path())));
    gate_.await_arrival();
  }

  [[nodiscard]] std::string negating(const std::string& file, const std::string& more = "") const {
    return fmt::format(R"({{"buffers": {{"x": {{"file": "{}"{}}}}}, "outputs": "z", )"
                       R"("tasks": [{{"op": "neg", "in": "x", "out": "z"}}]}})",
                       folder_ / file, more);
  }

  /// The first answer to a job that comes after the writer.
  Event submit_after(const std::string& dag) {
    client_.send_bytes(submit_line(dag, R"("after": [1], "events": "job")"));
    return next_event(client_);
  }

  void save(const std::string& file, const std::vector<float>& values) const {
    save_npy(folder_ / file, Array({std::ssize(values)}, values));
  }

  Daemon daemon_;
  const TempFolder& folder_ = daemon_.folder();
  Client writer_ = daemon_.connect();
  Client client_ = daemon_.connect();
  Gate gate_{folder_, "gate"};
};

TEST_F(DaemonFiles, AJobReadsWhatTheJobBeforeItSavedAndNotTheOldFile) {
  save("y.npy", {7, 7});
  fs::create_symlink("y.npy", folder_ / "link.npy");
  start_writer();
  for (const char* file : {"y.npy", "link.npy"}) {
    ASSERT_EQ(submit_after(negating(file)).kind(), "accepted");
  }
  gate_.open();
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(output_field(next_event(client_), "z", "data"), "[-2.0,-3.0]");
  }
}

TEST_F(DaemonFiles, AFileThatIsYetToBeSavedNeedsItsShapeDeclared) {
  start_writer();
  EXPECT_THAT(problem(submit_after(negating("y.npy"))),
              HasSubstr(R"(does not exist yet; declare the "shape")"));
  ASSERT_EQ(submit_after(negating("y.npy", R"(, "shape": [2])")).kind(), "accepted");
  gate_.open();
  EXPECT_EQ(output_field(next_event(client_), "z", "data"), "[-2.0,-3.0]");
}

TEST_F(DaemonFiles, AJobFailsIfItsFileComesWithAnotherShape) {
  save("y.npy", {7});
  start_writer();
  ASSERT_EQ(submit_after(negating("y.npy")).kind(), "accepted");
  gate_.open();
  EXPECT_THAT(problem(next_event(client_)),
              HasSubstr("planned as float32[1], but its file now holds float32[2]"));
}

TEST_F(DaemonFiles, AJobThatWaitedNeverRunsOnAFileThatWasReplaced) {
  save("y.npy", {7, 7});
  save("other.npy", {7});
  save("gone.npy", {7});
  const std::int64_t prepared = client_.prepare({ipc::DagText{negating("y.npy")}});
  start_writer();
  ASSERT_EQ(submit_after(negating("other.npy")).kind(), "accepted");
  Client patient = daemon_.connect();
  patient.send_bytes(submit_line(negating("gone.npy"), R"("after": [1])"));
  ASSERT_EQ(next_event(patient).kind(), "accepted");
  save("other.npy", {8});
  fs::remove(folder_ / "gone.npy");
  gate_.open();
  EXPECT_THAT(problem(next_event(client_)), HasSubstr("other.npy\" has changed since it was read"));
  EXPECT_EQ(output_field(events_to_last(patient).back(), "z", "data"), "[-7.0]");
  EXPECT_THAT(problem(client_.call(ipc::RunRequest{prepared, {.after = {1}}})),
              HasSubstr("y.npy\" has changed since it was read"));
  EXPECT_EQ(output_field(client_.call(ipc::RunRequest{prepared}), "z", "data"), "[-7.0,-7.0]");
}

TEST_F(DaemonFiles, ATraceReplacesNoFileThatAPreparedDagRead) {
  save("x.npy", {7});
  const std::int64_t prepared = client_.prepare({ipc::DagText{negating("x.npy")}});
  client_.send(ipc::RunRequest{prepared, {.trace = folder_ / "x.npy"}});
  EXPECT_THAT(problem(next_event(client_)),
              AllOf(StartsWith("invalid_argument: "), HasSubstr("choose another name")));
  EXPECT_EQ(load_npy(folder_ / "x.npy").at(0), 7);
}

TEST_F(DaemonFiles, NewFilesAndFoldersFollowTheClientsUmask) {
  const auto modes = [&](const std::string& name, const std::string& more) {
    const fs::path top = folder_ / name;
    ask(client_, submit_line(small_dag(), fmt::format(R"("out": "{0}/o", "trace": "{0}/t"{1})",
                                                      top.string(), more)));
    std::string text;
    for (const fs::path& path : {top, top / "o", top / "o/y.npy", top / "t"}) {
      text += fmt::format("{:o} ", static_cast<int>(fs::status(path).permissions()));
    }
    return text;
  };
  const mode_t old = ::umask(0077);
  EXPECT_EQ(modes("own", ""), "700 700 600 600 ");
  EXPECT_EQ(modes("given", R"(, "umask": 2)"), "775 775 664 664 ");
  ::umask(old);
}

TEST_F(DaemonFiles, PipesThatNobodyDrainsHoldUpOnlyTheirOwnJobs) {
  const std::string pipe = folder_ / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const ipc::Descriptor ends(::open(pipe.c_str(), O_RDWR | O_NONBLOCK));
  const std::string block(4096, ' ');
  while (::write(ends.get(), block.data(), block.size()) > 0) {
  }
  ask(client_, R"({"request": "store", "name": "w", "buffer": {"data": 0}})");
  const std::string count = R"({"buffers": {"w": {"shape": [], "external": true}}, "outputs": )"
                            R"("w", "tasks": [{"op": "add", "in": ["w", 1], "out": "w"}]})";
  const std::string traced = fmt::format(R"("events": "job", "trace": "{}")", pipe);
  constexpr int kStuck = 12;
  for (int i = 0; i < kStuck; ++i) {
    writer_.send_bytes(submit_line(count, traced));
    ASSERT_EQ(next_event(writer_).kind(), "accepted");
  }
  EXPECT_EQ(output_field(ask(client_, submit_line(count)), "w", "data"), "13.0");
  EXPECT_EQ(daemon_.status().integer("jobs_open"), kStuck);
  EXPECT_EQ(ask(client_, submit_line(count, traced + R"(, "timeout_ms": 500)")).text("state"),
            "failed");
  writer_ = daemon_.connect();
  daemon_.await_status("jobs_open", 0);
}

}  // namespace
}  // namespace launcher::testing
