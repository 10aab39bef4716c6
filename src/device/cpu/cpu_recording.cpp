// Replay on the CPU device: the recorded functions, with independent branches on separate threads.
#include <condition_variable>
#include <exception>
#include <thread>
#include <vector>

#include "device/cpu/cpu_device.hpp"

namespace launcher::device {
namespace {

constexpr std::size_t kMaxBranches = 32;

struct Node final : CpuQueue {
  void push(std::function<void()> function) override { work.push_back(std::move(function)); }

  std::vector<std::function<void()>> work;
  std::vector<std::uint32_t> parents;
  std::size_t branch = 0;
};

// One launch.
class Playback {
 public:
  explicit Playback(const std::vector<Node>& nodes) : nodes_(nodes), finished_(nodes.size()) {}

  void play(const std::vector<std::vector<std::uint32_t>>& branches) {
    {
      std::vector<std::jthread> threads;
      try {
        for (std::size_t i = 1; i < branches.size(); ++i) {
          threads.emplace_back([this, &branch = branches[i]] { play_branch(branch); });
        }
        if (!branches.empty()) play_branch(branches.front());
      } catch (...) {
        abandon();
      }
    }
    if (fault_) std::rethrow_exception(fault_);
  }

 private:
  void play_branch(const std::vector<std::uint32_t>& branch) {
    try {
      for (const std::uint32_t index : branch) {
        std::unique_lock lock(mutex_);
        for (const std::uint32_t parent : nodes_[index].parents) {
          changed_.wait(lock, [&] { return finished_[parent] || fault_; });
        }
        if (fault_) return;
        lock.unlock();
        for (const auto& function : nodes_[index].work) function();
        lock.lock();
        finished_[index] = true;
        changed_.notify_all();
      }
    } catch (...) {
      abandon();
    }
  }

  void abandon() {
    const std::scoped_lock lock(mutex_);
    if (!fault_) fault_ = std::current_exception();
    changed_.notify_all();
  }

  const std::vector<Node>& nodes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<bool> finished_;  // Under mutex_.
  std::exception_ptr fault_;    // Under mutex_.
};

class CpuRecording final : public Recording {
 public:
  explicit CpuRecording(const RecordingScript& script) : nodes_(script.node_count) {
    for (std::uint32_t index = 0; index < nodes_.size(); ++index) {
      Node& node = nodes_[index];
      const auto parents = script.parents(index);
      node.parents.assign(parents.begin(), parents.end());
      node.branch = choose_branch(node);
      branches_[node.branch].push_back(index);
      if (const auto control = script.control ? script.control(index) : nullptr) {
        node.push(rounds_of(*control));
      } else {
        script.enqueue(index, Stream(node), false);
      }
    }
  }

  void launch(Stream stream) override {
    stream.enqueue([this] { play(); });
  }

 private:
  void play() const { Playback(nodes_).play(branches_); }

  static std::function<void()> rounds_of(const ControlScript& control) {
    std::vector<std::shared_ptr<const CpuRecording>> bodies;
    bodies.reserve(control.bodies.size());
    for (const RecordingScript& body : control.bodies) {
      bodies.push_back(std::make_shared<const CpuRecording>(body));
    }
    return [decision = control.decision, bodies = std::move(bodies)] {
      if (!decision.is_loop) {
        bodies[holds(decision) ? 0 : 1]->play();
        return;
      }
      for (bool is_first = true; decide(decision, is_first); is_first = false) bodies[0]->play();
    };
  }

  std::size_t choose_branch(const Node& node) {
    for (const std::uint32_t parent : node.parents) {
      if (branches_[nodes_[parent].branch].back() == parent) return nodes_[parent].branch;
    }
    if (branches_.size() < kMaxBranches) branches_.emplace_back();
    return turn_++ % kMaxBranches;
  }

  std::vector<Node> nodes_;
  std::vector<std::vector<std::uint32_t>> branches_;
  std::size_t turn_ = 0;
};

}  // namespace

std::unique_ptr<Recording> record_on_cpu(const RecordingScript& script) {
  return std::make_unique<CpuRecording>(script);
}

}  // namespace launcher::device
