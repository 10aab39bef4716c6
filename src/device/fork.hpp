#pragma once

// Neither oneTBB nor CUDA survives fork(): a child has their state but none of their threads, and
// would wait for those for ever.

namespace launcher::device {

/// From this call on, children of this process count as forked.
void watch_for_forks();

/// Whether an ancestor of this process opened a device before fork(). It costs one load.
[[nodiscard]] bool is_forked() noexcept;
/// Throws kUnsupported if is_forked().
void refuse_if_forked();

}  // namespace launcher::device
