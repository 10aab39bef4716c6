#include "program/cached_plan.hpp"

#include "graph/meaning.hpp"
#include "passes/pipeline.hpp"

namespace launcher::program {

CachedPlan::CachedPlan(std::shared_ptr<const graph::Structure> structure, device::Device& device)
    : holder_(std::make_shared<passes::StructurePtr>(std::move(structure))),
      as_written_(std::make_shared<Form>(share_structure(), device)),
      host_bytes_(as_written_->host_bytes()),
      device_bytes_(as_written_->device_bytes()),
      latest_form_(as_written_.get()),
      tuner_(as_written_->pointless_variants()) {
  if (graph::may_have_meanings(**holder_)) return;
  tuner_.add_form(tune::kEveryPass, tune::kAsWritten, {});
  has_every_pass_ = true;
}

bool CachedPlan::admit(const Bindings& bindings) {
  if (bindings.empty()) return true;
  const std::scoped_lock lock(mutex_);
  return recent_bindings_.admit(structure(), as_written_->externals(), bindings);
}

void CachedPlan::build(std::span<const passes::Pass> passes, tune::PassSet asked,
                       device::Device& device, const std::atomic<bool>& stop) {
  const auto is_built = [this](tune::PassSet set) {
    const std::scoped_lock lock(mutex_);
    return tuner_.form_for(set).has_value();
  };
  const std::scoped_lock building(building_);
  if (is_built(asked)) return;
  passes::Rewritten result;
  std::shared_ptr<Form> form;
  std::string failure;
  try {
    result = passes::run(passes, asked, share_structure(), &stop);
    if (!is_built(result.applied)) form = std::make_shared<Form>(result.structure, device, &stop);
  } catch (...) {
    result.applied = tune::kAsWritten;
    failure = std::string("not fused: ") + current_error().what();
  }
  const tune::VariantSet pointless = form ? form->pointless_variants() : tune::VariantSet();

  const std::scoped_lock lock(mutex_);
  if (form) {
    host_bytes_ += form->host_bytes();
    device_bytes_ = std::max(device_bytes_.load(), form->device_bytes());
    rewritten_.emplace(result.applied, std::move(form));
  }
  if (!failure.empty()) tuner_.give_up_forms();
  if (failure_.empty()) failure_ = std::move(failure);
  tuner_.add_form(asked, result.applied, pointless);
  if (asked == tune::kEveryPass) has_every_pass_ = true;
}

Approach CachedPlan::choose(const Ask& ask) {
  Approach approach{.form = as_written_.get()};
  tune::Tuner::Choice& choice = approach.choice;
  if (ask.mode != Mode::kAuto) {
    choice = {.variant = plan::variant_of(ask.mode), .settled = true};
    if (!ask.may_rewrite()) return approach;
  }
  const bool prefers_replay = ask.mode == Mode::kAuto && as_written_->prefers_replay();
  {
    const std::scoped_lock lock(mutex_);
    if (ask.mode == Mode::kAuto) {
      choice = tuner_.next(ask.fusion, ask.known_bindings || prefers_replay);
      if (prefers_replay && choice.variant == Variant::kThreads) choice.variant = Variant::kReplay;
    } else {
      choice.form = tuner_.form_for(tune::kEveryPass).value_or(tune::kAsWritten);
      choice.settled = has_every_pass_;
    }
    if (approach.is_rewritten()) approach.form = rewritten_.at(choice.form).get();
    if (ask.may_rewrite() && !failure_.empty()) approach.failure = failure_;
    const std::size_t needed_bytes = approach.form->device_bytes();
    if ((ask.mode == Mode::kAuto && choice.settled) || needed_bytes > device_bytes_)
      device_bytes_ = needed_bytes;
  }
  if (!approach.form->wants_profile()) return approach;
  // The search times the tasks in its first serial run. A stored choice, and a form's first trial,
  // come without one.
  if (needs_profile(choice.variant)) {
    approach.fall_back_to(Variant::kSerial);
    approach.profile = true;
  } else {
    approach.profile =
        choice.variant == Variant::kSerial && choice.purpose == tune::Purpose::kTrial;
  }
  return approach;
}

Form* CachedPlan::switch_to(Form& form) noexcept {
  if (latest_form_.load(std::memory_order_relaxed) == &form) return nullptr;
  Form* const previous = latest_form_.exchange(&form);
  return previous != &form ? previous : nullptr;
}

void CachedPlan::report(const Approach& approach, double elapsed_us,
                        std::span<const float> task_times_us) {
  approach.form->report(elapsed_us, task_times_us);
  if (!approach.is_timed()) return;
  const std::scoped_lock lock(mutex_);
  tuner_.report(approach.choice, elapsed_us);
}

void CachedPlan::report_unfinished(const Approach& approach, double elapsed_us) {
  if (!approach.is_timed()) return;
  const std::scoped_lock lock(mutex_);
  tuner_.report_unfinished(approach.choice, elapsed_us);
}

void CachedPlan::report_failed_recording(const Approach& approach, const std::string& note) {
  approach.form->report_failed_recording(note);
  const tune::VariantSet pointless = approach.form->pointless_variants();
  const std::scoped_lock lock(mutex_);
  tuner_.rule_out(approach.choice.form, pointless);
}

}  // namespace launcher::program
