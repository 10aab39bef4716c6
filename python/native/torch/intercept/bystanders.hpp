// Another thread may be handed a tensor that has not been computed yet, and it has none of our
// keys. PyTorch's hook for profilers reaches every thread, so that makes it wait for the lane.
#pragma once

namespace launcher::pytorch {

/// Only threads for which `is_python_thread` holds can be handed a tensor during a call.
void install_bystander_hook(bool (*is_python_thread)());

/// For the thread that has taken the lane. It switches that thread's own hooks off, and says
/// whether they were on.
[[nodiscard]] bool hold_back_bystanders();
void release_bystanders() noexcept;

/// Switches the calling thread's hooks on or off.
void restore_hooks(bool are_on) noexcept;

}  // namespace launcher::pytorch
