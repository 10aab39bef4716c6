#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <list>
#include <map>
#include <random>
#include <stdexcept>
#include <thread>

#include "ipc/socket/shared_memory.hpp"
#include "tools/bench/report.hpp"
#include "tools/soak/rig.hpp"

namespace soak {
namespace {

using namespace launcher;

constexpr int kBatch = 16;

/// A DAG with an input x and an output y, which are one int64 each.
ipc::DagSource dag(std::string_view more_buffers, std::string_view tasks) {
  return {ipc::DagText{fmt::format(
      R"({{"buffers": {{"x": {{"shape": [], "dtype": "int64"}}{}}}, "tasks": [{}], "outputs": ["y"]}})",
      more_buffers, tasks)}};
}

std::string buffer_name(unsigned seed) { return fmt::format("soak {}", seed); }

void require(bool condition, std::string_view problem, const std::string& line) {
  if (!condition) throw std::runtime_error(fmt::format("{}: {}", problem, line));
}

/// One client, with a named buffer and shared memory. It checks every event of every job.
class Soaker {
 public:
  Soaker(const std::string& socket, unsigned seed)
      : client_(Client::connect(socket)), random_(seed), name_(buffer_name(seed)) {
    constexpr std::string_view kState =
        R"(, "s": {"shape": [], "dtype": "int64", "external": true})";
    triple_ = client_.prepare(dag("", R"({"op": "mul", "in": ["x", 3], "out": "y"})"));
    read_ = client_.prepare(dag(kState, R"({"op": "add", "in": ["x", "s"], "out": "y"})"));
    update_ = client_.prepare(dag(kState, R"({"op": "sub", "in": ["x", "s"], "out": "s"}, )"
                                          R"({"op": "copy", "in": "s", "out": "y"})"));
    shared_ = client_.share(memory_.descriptor());
    client_.call(ipc::StoreRequest{name_, Value::Object{{"data", 0}, {"dtype", "int64"}}});
  }

  /// Pipelines kBatch jobs, and follows them to their ends. Returns how many were cancelled.
  int run_batch() {
    std::string lines;
    for (int slot = 0; slot < kBatch; ++slot) lines += plan_job(slot);
    client_.send_bytes(lines);
    cancelled_ = 0;
    while (!open_.empty() || unanswered_cancels_ != 0) check(client_.receive());
    return cancelled_;
  }

  /// Loads the compiler and the fused kernel, which `auto` would do at some later moment.
  void fuse() {
    client_.call(
        ipc::RunRequest{update_, {.fusion = Fusion::kOn}, {.bind = {{"s", Value(name_)}}}});
  }

  /// Throws if any event is left.
  void finish() {
    client_.send(ipc::StatusRequest{});
    const std::string line = client_.receive();
    require(Event(line).kind() == "status", "an event after the last job", line);
  }

 private:
  struct Open {
    std::int64_t expected = 0;
    /// Where the output goes, unless it is in the event.
    const std::int64_t* output = nullptr;
    bool cancel = false;
    bool accepted = false;
    std::int64_t tasks_left = 0;
    bool task_events = false;
  };

  int below(int bound) { return std::uniform_int_distribution(0, bound - 1)(random_); }

  std::string plan_job(int slot) {
    const std::int64_t x = below(1'000'000);
    Open job{.expected = 3 * x, .task_events = below(8) == 0};
    ipc::RunRequest request{triple_,
                            {.task_events = job.task_events, .priority = below(8) == 0 ? 1 : 0},
                            {.inputs = {{"x", Value(x)}}}};
    const int kind = below(8);
    if (kind < 2) {
      request.handle = update_;
      job.expected = state_ = x - state_;
    } else if (kind < 4) {
      request.handle = read_;
      job.expected = x + state_;
      job.cancel = kind == 2;
    } else if (kind < 6) {
      memory_.data<std::int64_t>()[slot] = x;
      job.output = memory_.data<std::int64_t>() + kBatch + slot;
      request.data = {.inputs = {{"x", ipc::Place{shared_, sizeof(x) * slot}}},
                      .outputs = {{"y", {shared_, sizeof(x) * (kBatch + slot)}}}};
    }
    if (request.handle != triple_) request.data.bind = {{"s", Value(name_)}};
    open_[++last_id_] = job;
    return ipc::encode_request(request, {std::to_string(last_id_)});
  }

  void check(const std::string& line) {
    const Event event(line);
    const std::string kind = event.kind();
    if (!event.has("id")) {
      require(kind == "cancelling" || event.text("code") == "not_found", "a wrong answer", line);
      --unanswered_cancels_;
      return;
    }
    const auto found = open_.find(event.integer("id"));
    require(found != open_.end(), "an event after the job's end", line);
    Open& job = found->second;
    require(std::exchange(job.accepted, true) != (kind == "accepted"), "not accepted once", line);
    if (kind == "accepted") {
      if (job.task_events) job.tasks_left = event.integer("tasks");
      if (job.cancel) client_.send(ipc::CancelRequest{event.integer("job")});
      if (job.cancel) ++unanswered_cancels_;
    } else if (kind == "task") {
      --job.tasks_left;
    } else {
      require(job.tasks_left == 0, "not one event a task", line);
      check_end(job, event, line);
      open_.erase(found);
    }
  }

  void check_end(const Open& job, const Event& event, const std::string& line) {
    if (job.cancel && event.text("state") == "cancelled") {
      ++cancelled_;
      return;
    }
    require(event.text("state") == "done", "not done", line);
    const Value* data = find(event.at("outputs").as_object().at(0).second.as_object(), "data");
    require((data == nullptr) == (job.output != nullptr), "the output went astray", line);
    const std::int64_t y = data != nullptr ? data->as_integer() : *job.output;
    if (y != job.expected) require(false, fmt::format("{} instead of {}", y, job.expected), line);
  }

  Client client_;
  std::mt19937 random_;
  std::string name_;
  ipc::SharedMemory memory_{sizeof(std::int64_t) * 2 * kBatch};
  std::int64_t triple_ = 0;
  std::int64_t read_ = 0;
  std::int64_t update_ = 0;
  std::int64_t shared_ = 0;
  /// What the named buffer holds once the jobs so far have run in order.
  std::int64_t state_ = 0;
  std::int64_t last_id_ = 0;
  std::map<std::int64_t, Open> open_;
  int unanswered_cancels_ = 0;
  int cancelled_ = 0;
};

/// Starts clients in processes of their own, and kills them at work. Returns how many.
int kill_some(const Rig& rig, int count, std::mt19937& random) {
  std::list<Child> victims;
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) {
    const auto seed = static_cast<unsigned>(random());
    names.push_back(buffer_name(seed));
    victims.emplace_back(
        std::vector<std::string>{this_program(), "--victim", rig.socket(), std::to_string(seed)},
        SIGKILL);
  }
  rig.await("a client to start", [&] {
    const Event status = rig.status();
    // Only so many are listed.
    return status.integer("buffer_count") > std::ssize(status.at("buffers").as_object()) ||
           find(status.at("buffers").as_object(), names.front()) != nullptr;
  });
  for (; !victims.empty(); victims.pop_front()) {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
  }
  return count;
}

void run_round(const Rig& rig, const char* name, double share, std::mt19937& random) {
  const Sizes& sizes = rig.sizes();
  const int victims = std::max(1, static_cast<int>(sizes.soak_clients / 8));
  const int living = std::max(1, static_cast<int>(sizes.soak_clients) - victims);
  const auto first_seed = static_cast<unsigned>(random());
  std::atomic<std::int64_t> jobs = 0;
  std::atomic<std::int64_t> cancelled = 0;
  std::atomic<int> working = living;
  int killed = 0;
  const auto start = Clock::now();
  side_by_side(
      living,
      [&](int client) {
        const std::shared_ptr<void> at_exit(nullptr, [&](void* /*none*/) { --working; });
        Soaker soaker(rig.socket(), first_seed + client);
        do {
          cancelled += soaker.run_batch();
        } while (static_cast<double>(jobs += kBatch) < share * sizes.soak_jobs &&
                 Clock::now() - start < Seconds(share * sizes.soak_seconds));
        soaker.finish();
      },
      [&] {
        do {
          killed += kill_some(rig, victims, random);
        } while (working != 0);
      });
  fmt::print(
      "         {}: {} jobs of {} living clients ended once and right in {:.1f} s, {} of them "
      "cancelled; {} clients were killed\n",
      name, jobs.load(), living, Seconds(Clock::now() - start).count(), cancelled.load(), killed);
}

struct Level {
  std::int64_t pid = 0;
  double host_mib = 0;
  double device_mib = 0;
  std::ptrdiff_t descriptors = 0;
};

/// Waits until the daemon holds nothing for any client.
Level level_at_rest(const Rig& rig) {
  constexpr double kMebibyte = 1 << 20;
  Client client = rig.connect();
  rig.await("the clients' holdings to be released", [&] {
    const Event status = client.call(ipc::StatusRequest{});
    const auto is_zero = [&](const char* field) { return status.integer(field) == 0; };
    return status.integer("clients") == 1 &&
           std::ranges::all_of(std::array{"jobs_open", "jobs_running", "handles", "buffer_count",
                                          "buffer_bytes", "shared_bytes"},
                               is_zero);
  });
  // Sockets are closed, and memory is handed back, just after they are no longer counted.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const Event status = client.call(ipc::StatusRequest{});
  Level level{.pid = status.integer("serving_pid")};
  const std::string folder = fmt::format("/proc/{}/", level.pid);
  double pages = 0;
  std::ifstream(folder + "statm") >> pages >> pages;
  level.host_mib = pages * static_cast<double>(::sysconf(_SC_PAGESIZE)) / kMebibyte;
  const std::int64_t device_bytes =
      status.text("device") == "cpu"
          ? status.integer("device_bytes")
          : status.integer("memory_bytes") - status.integer("free_bytes");
  level.device_mib = static_cast<double>(device_bytes) / kMebibyte;
  level.descriptors = std::distance(std::filesystem::directory_iterator(folder + "fd"), {});
  fmt::print("         at rest: {:.1f} MiB on the host, {:.1f} MiB on the device, {} descriptors\n",
             level.host_mib, level.device_mib, level.descriptors);
  return level;
}

}  // namespace

void long_run(const Rig& rig) {
  bench::heading(fmt::format("A soak, with the seed {}", rig.sizes().seed));
  std::mt19937 random(static_cast<unsigned>(rig.sizes().seed));
  Soaker(rig.socket(), 0).fuse();
  run_round(rig, "warm-up", 0.1, random);
  const Level before = level_at_rest(rig);
  run_round(rig, "soak", 1, random);
  const Level after = level_at_rest(rig);
  bench::at_most("growth of host memory in MiB", after.host_mib - before.host_mib, 32);
  bench::at_most("growth of device memory in MiB", after.device_mib - before.device_mib, 32);
  if (after.pid != before.pid) throw std::runtime_error("the serving process was replaced");
  if (after.descriptors > before.descriptors)
    throw std::runtime_error("descriptors were left open");
}

void run_victim(const std::string& socket, unsigned seed) {
  for (Soaker soaker(socket, seed);;) soaker.run_batch();
}

}  // namespace soak
