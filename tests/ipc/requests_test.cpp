#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>
#include <thread>

#include "support/devices.hpp"
#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

using ipc::Client;
using ipc::Event;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kSmallResult = "[3.0,8.0,15.0]";

void expect_serves(Client client) {
  EXPECT_EQ(output_field(ask(client, submit_line(small_dag())), "y", "data"), kSmallResult);
}

/// Each event as "kind" or "kind state".
std::string outline(const std::vector<Event>& events) {
  std::string text;
  for (const Event& event : events) {
    text += (text.empty() ? "" : ", ") + event.kind();
    if (event.has("state")) text += " " + event.text("state");
  }
  return text;
}

class DaemonOnDevice : public OnEachDevice {};
LAUNCHER_ON_EACH_DEVICE(DaemonOnDevice);

TEST_P(DaemonOnDevice, RunsAJobInEveryMode) {
  const Daemon daemon({"--device", GetParam()});
  Client client = daemon.connect();
  for (const std::string mode : {"serial", "threads", "replay", "auto"}) {
    client.send_bytes(submit_line(small_dag(), fmt::format(R"("id": "{0}", "mode": "{0}")", mode)));
    const std::vector<Event> events = events_to_last(client);
    ASSERT_EQ(outline(events), "accepted, task done, task done, task done, job done");
    for (const Event& event : events) {
      EXPECT_EQ(event.text("id"), mode);
      EXPECT_EQ(event.integer("job"), events[0].integer("job"));
    }
    EXPECT_EQ(events[3].text("task"), "join");
    EXPECT_EQ(events[4].text("device"), GetParam());
    EXPECT_EQ(events[4].text("mode") == mode, mode != "auto");
    EXPECT_GT(events[4].at("elapsed_us").as_number(), 0);
    EXPECT_EQ(output_field(events[4], "y", "data"), kSmallResult);
  }
  EXPECT_EQ(daemon.status().integer("jobs_done"), 4);
  EXPECT_EQ(daemon.status().integer("plans_built"), 1);
}

class DaemonOnGpu : public OnEachDevice {};
LAUNCHER_ON_GPU(DaemonOnGpu);

TEST_P(DaemonOnGpu, ServesTheNextJobAfterAKernelFault) {
  const Daemon daemon({"--device", GetParam()});
  Client client = daemon.connect();
  const Event fault =
      ask(client,
          submit_line(R"({"tasks": [{"op": "kernel", "entry": "stray", "grid": [1], )"
                      R"("block": [1], "args": [{"int64": 8}], "source": "extern \"C\" )"
                      R"(__global__ void stray(long long at) { *(volatile int*)at = 1; }"}]})"));
  EXPECT_THAT(problem(fault), StartsWith("device_lost: "));
  expect_serves(daemon.connect());
  EXPECT_EQ(daemon.status().integer("restarts"), 1);
  EXPECT_EQ(daemon.status().text("device"), GetParam());
}

TEST_P(DaemonOnGpu, BlockingLaunchesGiveRightResultsAndAWarning) {
  const Daemon daemon({"--device", GetParam()},
                      {.environment = {"CUDA_LAUNCH_BLOCKING=1", "CUDA_DEVICE_MAX_CONNECTIONS"}});
  Client client = daemon.connect();
  const Event job = ask(client, submit_line(small_dag()));
  EXPECT_EQ(output_field(job, "y", "data"), kSmallResult);
  EXPECT_THAT(job.texts("warnings"), Contains(HasSubstr("CUDA_LAUNCH_BLOCKING")));
  EXPECT_EQ(daemon.status().integer("hardware_queues"), 32);

  const Outcome shown = launcherctl(daemon.folder(), {"submit", "-", "--socket", daemon.socket()},
                                    {.input = small_dag()});
  EXPECT_THAT(shown.err, AllOf(StartsWith("warning: "), HasSubstr("CUDA_LAUNCH_BLOCKING")));
}

class Requests : public ::testing::Test {
 protected:
  Daemon daemon_{{"--max-line-mib", "1", "--max-unread-mib", "1"}};
  Client client_ = daemon_.connect();
};

TEST_F(Requests, ARefusalIsOneErrorAndTheConnectionGoesOn) {
  EXPECT_THAT(problem(ask(client_, "not json \xff")), StartsWith("invalid_request: request:1: "));
  EXPECT_THAT(problem(ask(client_, std::string(3 << 20, 'x'))), HasSubstr("longer than 1.0 MiB"));
  EXPECT_THAT(problem(ask(client_, R"({"request": "submit", "file": "/dev/null"})")),
              HasSubstr("not a regular file"));
  const Event error = ask(client_, submit_line(R"({"tasks": [{"op": "dealy"}]})", R"("id": [1])"));
  EXPECT_THAT(problem(error), AllOf(StartsWith("invalid_dag: dag:1: "), HasSubstr(R"("delay")")));
  EXPECT_EQ(to_json(error.at("id")), "[1]");
  expect_serves(std::move(client_));
}

TEST_F(Requests, AFailedTaskSkipsOnlyItsDependents) {
  client_.send_bytes(submit_line(R"({"tasks": [{"id": "a", "op": "fail", "text": "no luck"}, )"
                                 R"({"id": "b", "op": "delay", "us": 1, "after": ["a"]}, )"
                                 R"({"id": "c", "op": "delay", "us": 1}]})"));
  const std::vector<Event> events = events_to_last(client_);
  std::map<std::string, std::string> states;
  for (const Event& event : events) states[event.text("task")] = event.text("state");
  EXPECT_EQ(states["a"] + " " + states["b"] + " " + states["c"], "failed skipped done");
  EXPECT_THAT(problem(events.back()), AllOf(StartsWith("task_failed: "), HasSubstr("no luck")));
}

TEST_F(Requests, EachRepeatIsAJob) {
  client_.send_bytes(submit_line(small_dag(), R"("repeat": 3, "events": "job")"));
  const std::vector<Event> events = events_to_last(client_);
  ASSERT_EQ(outline(events), "accepted, job done, accepted, job done, accepted, job done");
  for (int run = 1; run <= 3; ++run) {
    EXPECT_EQ(events[2 * run - 1].integer("job"), run);
    EXPECT_EQ(events[2 * run - 1].integer("run"), run);
    EXPECT_EQ(output_field(events[2 * run - 1], "y", "data"), kSmallResult);
  }
}

TEST_F(Requests, PipeliningClientsEachGetTheirOwnResultsOnce) {
  constexpr int kJobs = 40;
  const auto pipeline = [&](int base) {
    Client client = daemon_.connect();
    for (int id = base; id < base + kJobs; ++id) {
      client.send_bytes(submit_line(
          fmt::format(R"({{"buffers": {{"x": {{"data": [{}], "dtype": "int32"}}}}, "outputs": )"
                      R"(["y"], "tasks": [{{"op": "neg", "in": ["x"], "out": "y"}}]}})",
                      id),
          fmt::format(R"("id": {})", id)));
    }
    std::map<std::int64_t, std::vector<Event>> answers;
    for (int i = 0; i < 3 * kJobs; ++i) {
      const Event event = next_event(client);
      answers[event.integer("id")].push_back(event);
    }
    for (int id = base; id < base + kJobs; ++id) {
      ASSERT_EQ(outline(answers[id]), "accepted, task done, job done");
      EXPECT_EQ(output_field(answers[id].back(), "y", "data"), fmt::format("[{}]", -id));
    }
  };
  std::vector<std::jthread> clients;
  clients.reserve(16);
  for (int i = 0; i < 16; ++i) clients.emplace_back(pipeline, i * 1000);
}

TEST_F(Requests, AHalfClosedClientStillGetsItsReplies) {
  const Gate gate(daemon_.folder(), "gate");
  client_.send_bytes(submit_line(gate.dag()) + R"({"request": "status"})");
  client_.finish_sending();
  EXPECT_EQ(next_event(client_).kind(), "accepted");
  // A last line without a line break is taken only once the end of the input has been seen.
  EXPECT_EQ(to_json(next_event(client_).at("jobs")), "[1]");
  gate.open();
  EXPECT_EQ(outline(events_to_last(client_)), "task done, job done");
  EXPECT_THROW(next_event(client_), ipc::ConnectionError);
}

TEST_F(Requests, SlowClientsDelayNobody) {
  const Gate compiler(daemon_.folder(), "compiler");
  const Gate kernel(daemon_.folder(), "kernel");
  std::vector<Client> compiling;
  for (int i = 0; i < 24; ++i) {
    compiling.push_back(daemon_.connect());
    compiling.back().send_bytes(submit_line(compiler.dag("gate_in_prepare")));
  }
  compiler.await_arrival();
  Client running = daemon_.connect();
  running.send_bytes(submit_line(kernel.dag()));
  kernel.await_arrival();
  Client deaf = daemon_.connect();
  deaf.send_bytes(submit_line(delay_chain(6000, 0)));
  daemon_.await_status("jobs_done", 1);
  client_.send_bytes(R"({"request": "sta)");

  expect_serves(daemon_.connect());
  for (Client& client : compiling) EXPECT_FALSE(client.receive_for({}));
  EXPECT_EQ(ask(client_, R"(tus"})").integer("jobs_open"), 1);
  EXPECT_EQ(events_to_last(deaf).size(), 6002);
}

TEST_F(Requests, AClientThatNeverReadsIsCutOffAndToldWhy) {
  std::string requests;
  for (int i = 0; i < 50000; ++i) requests += "{\"request\": \"status\"}\n";
  client_.send_bytes(submit_line(endless_dag(), R"("events": "job")") + requests);
  daemon_.await_status("jobs_cancelled", 1);
  Event event = next_event(client_);
  while (event.kind() != "error") event = next_event(client_);
  EXPECT_THAT(problem(event), StartsWith("busy: more than 1.0 MiB of events were left unread"));
  EXPECT_THROW(next_event(client_), ipc::ConnectionError);
}

TEST_F(Requests, RepeatsWaitForASlowReader) {
  client_.send_bytes(submit_line(delay_chain(5000, 0), R"("repeat": 6)"));
  await("a run", [&] { return daemon_.status().integer("jobs_done") > 0; });
  EXPECT_EQ(events_to_last(client_).size(), 6 * 5002);
}

TEST_F(Requests, ADeadClientsJobsAreCancelled) {
  for (const bool half_closed_first : {false, true}) {
    Client doomed = daemon_.connect();
    doomed.send_bytes(submit_line(endless_dag(), R"("events": "job")"));
    if (half_closed_first) doomed.finish_sending();
    EXPECT_EQ(next_event(doomed).kind(), "accepted");
  }
  daemon_.await_status("jobs_cancelled", 2);
  daemon_.await_status("clients", 2);
}

TEST_F(Requests, AnyClientCanCancelAnOpenJob) {
  client_.send_bytes(submit_line(endless_dag()));
  const Event accepted = next_event(client_);
  Client other = daemon_.connect();
  const std::string cancel = R"({"request": "cancel", "job": 1})";
  EXPECT_EQ(ask(other, cancel).kind(), "cancelling");
  const std::vector<Event> events = events_to_last(client_);
  EXPECT_EQ(events.size(), accepted.integer("tasks") + 1);
  EXPECT_EQ(events.back().text("state"), "cancelled");
  EXPECT_EQ(problem(ask(other, cancel)), "not_found: job 1 has already ended");
  EXPECT_EQ(problem(ask(other, R"({"request": "cancel", "job": 9})")),
            "not_found: there is no job 9");
}

TEST_F(Requests, CancellingOneRepeatEndsThemAll) {
  client_.send_bytes(submit_line(small_dag(), R"("repeat": 10000000)"));
  await("a second run", [&] { return daemon_.status().integer("jobs_done") > 1; });
  Client other = daemon_.connect();
  EXPECT_EQ(ask(other, R"({"request": "cancel", "job": 1})").kind(), "cancelling");
  daemon_.await_status("jobs_open", 0);
  EXPECT_EQ(events_to_last(client_).back().text("state"), "cancelled");
}

std::string saving(const std::string& name, const std::string& folder) {
  return submit_line(fmt::format(R"({{"buffers": {{"{0}": {{"shape": [100000], "fill": 2}}}}, )"
                                 R"("tasks": [], "outputs": ["{0}"]}})",
                                 name),
                     fmt::format(R"("out": "{}")", folder));
}

TEST_F(Requests, LargeOutputsGoToTheOutputFolder) {
  const Event job = ask(client_, saving("big", daemon_.folder() / "a/b"));
  const std::string file = daemon_.folder() / "a/b/big.npy";
  ASSERT_EQ(output_field(job, "big", "file"), to_json(file));
  EXPECT_EQ(output_field(job, "big", "data"), "absent");
  EXPECT_EQ(load_npy(file).at(99999), 2);
}

TEST_F(Requests, OutputNamesCannotLeaveTheFolder) {
  const TempFolder& folder = daemon_.folder();
  for (const std::string& name : {std::string("../up"), folder / "up"}) {
    EXPECT_THAT(problem(ask(client_, saving(name, folder / "out"))),
                AllOf(StartsWith("invalid_dag: "), HasSubstr("cannot be saved as a file")));
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "up.npy"));
}

TEST_F(Requests, AnOutputThatCannotBeWrittenIsAnError) {
  const TempFolder& folder = daemon_.folder();
  folder.write("out/y.npy/in-the-way", "");
  const Event early = ask(client_, saving("y", folder / "out/y.npy/in-the-way"));
  EXPECT_EQ(early.kind() + " " + early.text("code"), "error io_error");
  const Event late = ask(client_, saving("y", folder / "out"));
  EXPECT_EQ(late.text("state") + " " + late.text("code"), "failed io_error");
}

}  // namespace
}  // namespace launcher::testing
