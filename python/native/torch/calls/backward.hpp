// What is done around each of autograd's passes, whoever starts it.
#pragma once

#include "torch/autograd/replayed.hpp"
#include "torch/intercept/session.hpp"

namespace launcher::pytorch {

/// Says that a live call has made this thread's autograd nodes from `first_sequence_nr` on. A pass
/// through any of them will be live too. It needs the GIL, as do the others.
void note_live_nodes(const std::shared_ptr<Habits>& habits, std::uint64_t first_sequence_nr);

/// False if no pass needs looking into at the moment.
bool are_passes_watched();

/// Calls `engine`, which runs the pass.
void run_pass(const Pass& pass, c10::function_ref<void()> engine);

}  // namespace launcher::pytorch
