#include "torch/calls/backward.hpp"

#include <ATen/SequenceNumber.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>

#include <deque>

#include "torch/calls/take.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::size_t kMostSpans = 16;
// A span is forgotten after this many passes, so that other code's do not pay for it for ever.
constexpr int kPassesASpan = 8;

struct Span {
  std::weak_ptr<Habits> habits;
  std::uint64_t first = 0;
  std::uint64_t end = 0;
  int passes = 0;
};

// Sequence numbers count by thread. If one of another thread matches, its pass is merely live too.
std::deque<Span>& spans() {
  static auto& all = *new std::deque<Span>;  // Autograd's threads may outlive the statics.
  return all;
}

std::shared_ptr<Habits> maker_of(const Nodes& nodes) {
  std::erase_if(spans(),
                [](Span& span) { return ++span.passes > kPassesASpan || span.habits.expired(); });
  for (const autograd::Node* node : nodes) {
    for (const Span& span : spans()) {
      if (span.first <= node->sequence_nr() && node->sequence_nr() < span.end)
        return span.habits.lock();
    }
  }
  return nullptr;
}

// Between streams the engine records events, which would miss what is queued.
bool can_be_live(const Nodes& nodes) {
  std::optional<c10::Stream> only;
  for (autograd::Node* node : nodes) {
    if (!is_built_in(*node)) return false;
    const std::optional<c10::Stream> stream = gpu::is_started() ? node->stream() : std::nullopt;
    if (stream && std::exchange(only, stream).value_or(*stream) != *stream) return false;
  }
  return !only || *only == gpu::callers_stream(only->device_index());
}

// The queue takes operators from one thread, which also saves waking autograd's.
void run_on_this_thread(c10::function_ref<void()> engine) {
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&, had_threads = state.get_multithreading_enabled()] {
    state.set_multithreading_enabled(had_threads);
  });
  state.set_multithreading_enabled(false);
  engine();
}

}  // namespace

void note_live_nodes(const std::shared_ptr<Habits>& habits, std::uint64_t first_sequence_nr) {
  if (first_sequence_nr == at::sequence_number::peek()) return;
  if (spans().size() == kMostSpans) spans().pop_front();
  spans().push_back({habits, first_sequence_nr, at::sequence_number::peek()});
}

bool are_passes_watched() {
  return Session::current() != nullptr || !spans().empty() || has_replayed_histories();
}

void run_pass(const Pass& pass, c10::function_ref<void()> engine) {
  Session* session = Session::current();
  if (Listener* listener = session != nullptr ? session->listener() : nullptr) {
    static_cast<Take*>(listener)->note_pass(pass);
  }
  std::shared_ptr<Habits> habits;
  bool is_live = false;
  {
    const Nodes nodes = nodes_behind(pass.roots);
    if (session == nullptr) habits = maker_of(nodes);
    is_live =
        (session != nullptr || (habits && !habits->has_given_up() && Session::is_possible())) &&
        can_be_live(nodes);
    if (has_replayed_histories()) prepare_replayed_histories(pass, nodes);
  }
  if (session != nullptr && (!is_live || session->is_paused())) {
    const Pause pause("a backward pass on several streams, or through an extension's nodes");
    engine();
  } else if (session != nullptr) {
    run_on_this_thread(engine);
  } else if (is_live) {
    Session own(*habits);
    run_on_this_thread(engine);
    own.finish();
    if (own.is_live()) habits->last_backward = own.tally();
  } else {
    engine();
  }
}

}  // namespace launcher::pytorch
