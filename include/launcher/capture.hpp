#pragma once

namespace launcher {

/// While a launcher records a CUDA graph, CUDA refuses a device-wide synchronisation from any
/// thread of the process. Making one of these waits until no recording is being made, and none
/// starts while it exists. Do not make one in a task, nor wait for a job meanwhile.
class NoCaptures {
 public:
  NoCaptures();
  NoCaptures(const NoCaptures&) = delete;
  NoCaptures& operator=(const NoCaptures&) = delete;
  ~NoCaptures();
};

}  // namespace launcher
