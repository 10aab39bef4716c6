#include "torch/run/engines.hpp"

#include <map>
#include <mutex>

namespace launcher::pytorch {
namespace {

struct Engines {
  static Engines& get() {
    static Engines& all = *new Engines;  // Programs may outlive the statics.
    return all;
  }

  std::mutex mutex;
  std::map<std::string, Launcher> by_device;  // Under mutex.
};

}  // namespace

Launcher& engine(c10::Device device) {
  Engines& all = Engines::get();
  const std::scoped_lock lock(all.mutex);
  // Each program keeps its own plan, and no two can share one.
  const LauncherOptions options{.device = device.str(), .max_cached_plans = 0};
  return all.by_device.try_emplace(options.device, options).first->second;
}

std::vector<Launcher*> engines() {
  Engines& all = Engines::get();
  const std::scoped_lock lock(all.mutex);
  std::vector<Launcher*> made;
  made.reserve(all.by_device.size());
  for (auto& [name, launcher] : all.by_device) made.push_back(&launcher);
  return made;
}

}  // namespace launcher::pytorch
