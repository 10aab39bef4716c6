#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <map>

#include "ipc/socket/shared_memory.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"
#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

using ipc::Client;
using ipc::Event;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::StartsWith;

/// w = x - w, which gives another result in any other order.
constexpr const char* kUpdate =
    R"({"buffers": {"x": {"shape": [2]}, "w": {"shape": [2], "external": true}}, )"
    R"("tasks": [{"id": "update", "op": "sub", "in": ["x", "w"], "out": "w"}], "outputs": ["w"]})";
constexpr const char* kRead =
    R"({"buffers": {"w": {"shape": [2], "external": true}}, "tasks": [], "outputs": ["w"]})";

std::int64_t prepare(Client& client, const std::string& dag) {
  return client.prepare({ipc::DagText{dag}});
}

std::string run_line(std::int64_t handle, const std::string& fields) {
  return fmt::format(R"({{"request": "run", "handle": {}, {}}})", handle, fields) + '\n';
}

std::string place(std::int64_t handle, int offset) {
  return fmt::format(R"({{"handle": {}, "offset": {}}})", handle, offset);
}

/// The job's state, or else the problem.
std::string store(Client& client, const std::string& buffer, const std::string& more = "") {
  const Event last = ask(
      client, fmt::format(R"({{"request": "store", "name": "w", "buffer": {}{}}})", buffer, more));
  return last.has("code") ? problem(last) : last.text("state");
}

std::string read_w(Client& client) {
  return output_field(ask(client, submit_line(kRead)), "w", "data");
}

/// Submits without task events, and gives the job's number.
std::int64_t accept(Client& client, const std::string& dag, const std::string& more = "") {
  client.send_bytes(submit_line(dag, R"("events": "job")" + more));
  return next_event(client).integer("job");
}

/// Stays at the gate, with a claim on w.
std::string holding_w(const Gate& gate, bool writes) {
  std::string dag = gate.dag();
  if (writes) dag.insert(dag.find('[') + 1, R"({"op": "neg", "in": "w", "out": "w"}, )");
  return dag.insert(1, R"("buffers": {"w": {"shape": [2], "external": true}}, )");
}

class ServiceOnDevice : public OnEachDevice {};
LAUNCHER_ON_EACH_DEVICE(ServiceOnDevice);

TEST_P(ServiceOnDevice, NamedBuffersAndSharedMemoryCarryTheData) {
  const Daemon daemon({"--device", GetParam()});
  Client client = daemon.connect();
  const ipc::SharedMemory memory(32);
  auto* values = memory.data<float>();
  const std::int64_t shared = client.share(memory.descriptor(), /*pin=*/true);
  values[1] = 5;
  values[2] = 6;
  const std::vector<std::array<std::string, 3>> sources{
      {R"({"shape": [2]})", "", "[0.0,0.0]"},
      {R"({"shape": [2], "fill": 3})", "", "[3.0,3.0]"},
      {R"({"shape": [2]})", R"(, "from": )" + place(shared, 4), "[5.0,6.0]"},
      {R"({"data": [1, 2]})", "", "[1.0,2.0]"}};
  for (const auto& [buffer, more, expected] : sources) {
    ask(client, R"({"request": "release", "name": "w"})");
    EXPECT_EQ(store(client, buffer, more), "done");
    EXPECT_EQ(read_w(client), expected);
  }

  const std::int64_t update = prepare(client, kUpdate);
  const std::string line =
      run_line(update, fmt::format(R"("inputs": {{"x": {}}}, "outputs": {{"w": {}}})",
                                   place(shared, 4), place(shared, 16)));
  EXPECT_EQ(output_field(ask(client, line), "w", "shared"), "true");
  EXPECT_EQ(values[4], 4);
  values[1] = 50;
  ask(client, line);
  EXPECT_EQ(values[4], 46);
  EXPECT_EQ(values[5], 2);

  const Event in_place =
      ask(client, submit_line(R"({"buffers": {"h": {"shape": [2], "memory": "pinned", "external": )"
                              R"(true}}, "tasks": [{"op": "upload", "in": "h", "out": "d"}, )"
                              R"({"op": "neg", "in": "d", "out": "d"}, )"
                              R"({"op": "download", "in": "d", "out": "h"}]})",
                              R"("priority": 2, "bind": {"h": )" + place(shared, 16) + "}"));
  EXPECT_EQ(values[4], -46) << problem(in_place);
}

TEST_P(ServiceOnDevice, AKernelThatOutlastsItsTimeoutEndsEveryJobAndItsNamesAreRefused) {
  const Daemon daemon({"--device", GetParam(), "--timeout-grace", "0.05"});
  const std::string slow = R"({"tasks": [{"id": "slow", "op": "delay", "us": 8000000}]})";
  Client bystander = daemon.connect();
  const std::int64_t handle = prepare(bystander, small_dag());
  ASSERT_EQ(store(bystander, R"({"shape": [2]})", R"(, "keep": true)"), "done");
  const std::int64_t first = accept(bystander, slow);
  accept(bystander, small_dag(), fmt::format(R"(, "after": [{}])", first));
  Client culprit = daemon.connect();
  const Event late = ask(culprit, submit_line(slow, R"("timeout_ms": 200)"));
  EXPECT_THAT(problem(late), ContainsRegex("^timeout: .*200 ms.*slow"));
  EXPECT_TRUE(late.has("restarting"));
  std::map<std::int64_t, std::string> ends;
  while (ends.size() < 2) {
    const Event event = next_event(bystander);
    ends[event.integer("job")] = problem(event);
  }
  EXPECT_THAT(ends[first], ContainsRegex("^device_lost: .*job 4 would not end.*slow"));
  EXPECT_THAT(ends[first + 1], StartsWith("device_lost: this was not started"));

  Client next = daemon.connect();
  EXPECT_NE(prepare(next, small_dag()), handle);
  EXPECT_THAT(problem(ask(next, run_line(handle, R"("id": 1)"))), StartsWith("not_found: "));
  EXPECT_THAT(read_w(next), ContainsRegex("^not_found: .*was lost when .*job 4 would not end"));
  EXPECT_EQ(problem(ask(next, submit_line(small_dag(), R"("after": [1])"))),
            "not_found: job 1 is from before a restart");
  EXPECT_EQ(ask(next, submit_line(small_dag())).integer("job"), 5);
}

class Service : public ::testing::Test {
 protected:
  Daemon daemon_{
      {"--max-jobs", "300", "--max-handles", "4", "--max-memory-mib", "8", "--max-tasks", "5000"}};
  Client client_ = daemon_.connect();
  Client other_ = daemon_.connect();
  Gate gate_{daemon_.folder(), "gate"};
};

TEST_F(Service, JobsOnOneNamedBufferRunAsSubmitted) {
  ASSERT_EQ(store(client_, R"({"data": [0, 0]})"), "done");
  const std::int64_t update = prepare(client_, kUpdate);
  accept(other_, holding_w(gate_, true));
  for (int i = 1; i <= 100; ++i) {
    client_.send_bytes(run_line(
        update, fmt::format(R"("events": "job", "priority": {}, "inputs": {{"x": [{}, 1]}})", i % 3,
                            i * i)));
    ASSERT_EQ(next_event(client_).kind(), "accepted");
  }
  EXPECT_EQ(daemon_.status().integer("jobs_running"), 1);
  gate_.open();
  for (int i = 1; i <= 100; ++i) {
    ASSERT_EQ(output_field(next_event(client_), "w", "data"),
              fmt::format("[{}.0,{}.0]", i * (i + 1) / 2, i % 2));
  }
}

TEST_F(Service, ReadersOverlapAndACancelledWriterLetsThoseBehindItGo) {
  ASSERT_EQ(store(client_, R"({"data": [1, 2]})"), "done");
  accept(other_, holding_w(gate_, false));
  EXPECT_EQ(read_w(client_), "[1.0,2.0]");
  Client writer = daemon_.connect();
  writer.send_bytes(submit_line(kUpdate));
  const std::int64_t job = next_event(writer).integer("job");
  accept(client_, kRead);
  EXPECT_EQ(daemon_.status().integer("jobs_running"), 1);
  daemon_.connect().call(ipc::CancelRequest{job});
  EXPECT_EQ(next_event(writer).text("state"), "cancelled");
  EXPECT_EQ(next_event(writer).text("state"), "cancelled");
  EXPECT_EQ(output_field(next_event(client_), "w", "data"), "[1.0,2.0]");
}

TEST_F(Service, AJobRunsOnlyAfterThoseItNamesAreDone) {
  const std::int64_t held = accept(other_, gate_.dag());
  accept(client_, small_dag(), fmt::format(R"(, "after": [{0}, {0}])", held));
  EXPECT_EQ(daemon_.status().integer("jobs_running"), 1);
  gate_.open();
  EXPECT_EQ(next_event(client_).text("state"), "done");
  EXPECT_EQ(ask(client_, submit_line(small_dag(), R"("after": [1, 2])")).text("state"), "done");

  Client doomed = daemon_.connect();
  ASSERT_EQ(accept(doomed, endless_dag()), 4);
  client_.send_bytes(submit_line(small_dag(), R"("after": [4])"));
  EXPECT_EQ(next_event(client_).kind(), "accepted");
  doomed.send(ipc::CancelRequest{4});
  const std::vector<Event> events = events_to_last(client_);
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[0].text("state"), "skipped");
  EXPECT_EQ(problem(events[3]), "not_run: it was to run after job 4, which did not end as done");
  EXPECT_EQ(ask(client_, submit_line(small_dag(), R"("after": [5])")).text("code"), "not_run");
  EXPECT_EQ(problem(ask(client_, submit_line(small_dag(), R"("after": [7])"))),
            "not_found: there is no job 7");
}

TEST_F(Service, AFullQueueHoldsBackNeitherAnotherClientNorAnUrgentJob) {
  for (int i = 0; i < 299; ++i) accept(client_, gate_.dag());
  EXPECT_EQ(daemon_.status().integer("jobs_running"), 16);
  EXPECT_EQ(ask(other_, submit_line(small_dag())).text("state"), "done");
  EXPECT_EQ(ask(client_, submit_line(small_dag(), R"("priority": 1)")).text("state"), "done");
  accept(client_, gate_.dag());
  EXPECT_THAT(problem(ask(client_, submit_line(small_dag()))), StartsWith("busy: this connection"));
  gate_.open();
  for (int i = 0; i < 300; ++i) ASSERT_EQ(next_event(client_).text("state"), "done");
}

TEST_F(Service, ATimeoutStopsAJobAndSparesTheDaemon) {
  EXPECT_EQ(problem(ask(client_, submit_line(endless_dag(), R"("timeout_ms": 30)"))),
            "timeout: it outlasted its timeout of 30 ms");
  EXPECT_EQ(
      ask(client_, submit_line(small_dag(), R"("timeout_ms": 60000, "repeat": 3)")).text("state"),
      "done");
  EXPECT_EQ(daemon_.status().integer("restarts"), 0);
}

TEST_F(Service, ADeadClientsMemoryIsReleasedOnceItsWorkHasDrained) {
  {
    Client doomed = daemon_.connect();
    const ipc::SharedMemory memory(4096);
    doomed.share(memory.descriptor());
    ASSERT_EQ(store(doomed, R"({"shape": [2]})"), "done");
    doomed.call(ipc::StoreRequest{"kept", Value::Object{{"data", 1}}, {}, true});
    accept(doomed, holding_w(gate_, true));
    accept(doomed, kUpdate);
    gate_.await_arrival();
  }
  daemon_.await_status("jobs_cancelled", 1);
  EXPECT_EQ(daemon_.status().integer("buffer_bytes"), 12);
  EXPECT_EQ(daemon_.status().integer("shared_bytes"), 4096);
  gate_.open();
  daemon_.await_status("buffer_bytes", 4);
  daemon_.await_status("shared_bytes", 0);
  client_.call(ipc::ReleaseRequest{"kept"});
  EXPECT_EQ(daemon_.status().integer("buffer_bytes"), 0);
}

TEST_F(Service, OpenJobsOutliveARelease) {
  ASSERT_EQ(store(client_, R"({"data": [1, 2]})"), "done");
  const std::int64_t update = prepare(client_, kUpdate);
  accept(other_, holding_w(gate_, true));
  client_.send_bytes(run_line(update, R"("events": "job")"));
  next_event(client_);
  client_.call(ipc::ReleaseRequest{update});
  client_.call(ipc::ReleaseRequest{"w"});
  gate_.open();
  EXPECT_EQ(output_field(next_event(client_), "w", "data"), "[1.0,2.0]");
  EXPECT_EQ(ask(client_, run_line(update, R"("id": 1)")).text("code"), "not_found");
}

TEST_F(Service, MemoryThatCouldShrinkIsRefused) {
  const ipc::Descriptor unsealed(::memfd_create("test", MFD_ALLOW_SEALING));
  ASSERT_EQ(::ftruncate(unsealed.get(), 4096), 0);
  EXPECT_THAT(error_of([&] { client_.share(unsealed.get()); }), HasSubstr("F_SEAL_SHRINK"));
  const ipc::SharedMemory memory(4096);
  EXPECT_NE(::ftruncate(memory.descriptor(), 0), 0);
  // A descriptor goes with its own line, and with no later one.
  client_.call(ipc::StatusRequest{}, memory.descriptor());
  EXPECT_THAT(error_of([&] { client_.share(-1); }), HasSubstr("a descriptor sent with its line"));
  EXPECT_THAT(error_of([&] { client_.call(ipc::ShareRequest{.cuda_event = IpcHandle{}}); }),
              StartsWith("unsupported: "));
}

TEST_F(Service, WrongDataIsRefusedByName) {
  const ipc::SharedMemory memory(16);
  const std::int64_t shared = client_.share(memory.descriptor());
  const std::int64_t update = prepare(client_, kUpdate);
  ASSERT_EQ(store(client_, R"({"shape": [3]})"), "done");
  EXPECT_THAT(store(other_, R"({"shape": [2]})"), HasSubstr("already"));
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("id": 1)", R"(buffer "w": it is float32[2], but the named buffer "w" is float32[3])"},
      {R"("bind": {"w": "v"})", R"(there is no named buffer "v")"},
      {R"("bind": {"x": "w"})", R"(buffer "x": the DAG does not declare it "external")"},
      {R"("bind": {"w": )" + place(shared, 12) + "}", "at offset 12 does not fit in the 16 bytes"},
      {R"("bind": {"w": )" + place(shared, 2) + "}", "not aligned for float32"},
      {R"("bind": {"w": )" + place(update, 0) + "}", "is not shared memory"},
      {R"("inputs": {"x": [1, 2, 3]})",
       R"(invalid_argument: inputs: buffer "x": it is declared as)"},
      {R"("inputs": {"z": 1})", R"(input "z": the DAG has no such buffer)"},
      {R"("inputs": {"x": )" + place(shared, -4) + "}", "-4 is less than 0"},
      {R"("priority": 3)", "3 is not from 0 to 2"}};
  for (const auto& [fields, cause] : cases) {
    const Event refusal = ask(client_, run_line(update, fields));
    EXPECT_EQ(refusal.kind(), "error") << fields;
    EXPECT_THAT(problem(refusal), HasSubstr(cause));
  }
  EXPECT_EQ(ask(other_, run_line(update, R"("id": 1)")).text("code"), "not_found");
}

TEST_F(Service, EachLimitNamesItsOptionAndAReleaseMakesRoom) {
  const Event refusal =
      ask(client_, R"({"request": "submit", "dag": )" + delay_chain(5001, 0) + R"(, "id": 7})");
  EXPECT_THAT(problem(refusal), AllOf(StartsWith("limit_exceeded: "), HasSubstr("--max-tasks")));
  EXPECT_EQ(refusal.integer("id"), 7);
  const std::string large = R"({"buffers": {"x": {"shape": [1600000]}}, "tasks": []})";
  ASSERT_EQ(store(client_, R"({"shape": [1600000]})"), "done");
  EXPECT_THAT(problem(ask(client_, submit_line(large))),
              AllOf(StartsWith("out_of_memory: "), HasSubstr("--max-memory-mib")));
  EXPECT_EQ(ask(other_, submit_line(large)).text("state"), "done");
  for (int i = 0; i < 3; ++i) prepare(client_, small_dag());
  EXPECT_THAT(error_of([&] { prepare(client_, small_dag()); }),
              AllOf(StartsWith("busy: "), HasSubstr("--max-handles")));
  client_.call(ipc::ReleaseRequest{"w"});
  EXPECT_GT(prepare(client_, large), 0);
}

TEST_F(Service, PreparedAndWaitingDagsCountTowardsTheLimitOnMemory) {
  const std::string chain = delay_chain(3000, 0);
  const std::int64_t handle = prepare(client_, chain);
  accept(client_, chain, fmt::format(R"(, "after": [{}])", accept(other_, gate_.dag())));
  EXPECT_THAT(error_of([&] { prepare(client_, chain); }), StartsWith("out_of_memory: "));
  gate_.open();
  EXPECT_EQ(next_event(client_).text("state"), "done");
  prepare(client_, chain);
  client_.call(ipc::ReleaseRequest{handle});
  EXPECT_GT(prepare(client_, chain), 0);
}

TEST_F(Service, AWatcherGetsEveryEventUnderItsOwnId) {
  other_.send_bytes("{\"request\": \"watch\", \"id\": \"mine\"}\n");
  other_.finish_sending();
  ASSERT_EQ(next_event(other_).kind(), "watching");
  ask(client_, submit_line(small_dag(), R"("id": 5)"));
  const std::vector<Event> events = events_to_last(other_);
  ASSERT_EQ(events.size(), 5);
  for (const Event& event : events) EXPECT_EQ(event.text("id"), "mine");
  EXPECT_EQ(events[4].text("state"), "done");
  other_ = daemon_.connect();
  daemon_.await_status("clients", 3);
}

}  // namespace
}  // namespace launcher::testing
