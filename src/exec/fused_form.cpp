#include "exec/fused_form.hpp"

#include <algorithm>

#include "exec/compiled.hpp"
#include "exec/services.hpp"

namespace launcher::exec {

FusedForm::FusedForm(const graph::Structure& plain) {
  const auto is_pointwise = [](const graph::Call& call) {
    return call.operation->pointwise != nullptr;
  };
  if (!plain.formulas.empty() || std::ranges::any_of(plain.calls, is_pointwise)) return;
  stage_ = Stage::kKeptPlain;
  built_ = true;
}

std::shared_ptr<Compiled> FusedForm::build(const Compiled& plain, Services& services) {
  const std::scoped_lock lock(building_);
  if (built_) return twin_;
  try {
    if (auto fused = services.fuser(plain.share_structure(), &services.stopping)) {
      twin_ = std::make_shared<Compiled>(std::move(fused), services.device, &services.stopping);
    }
  } catch (...) {
    failure_ = std::string("not fused: ") + current_error().what();
  }
  if (!twin_) stage_ = Stage::kKeptPlain;
  built_ = true;
  return twin_;
}

void FusedForm::build_if_repeated(const std::shared_ptr<Compiled>& plain, Services& services) {
  FusedForm& form = plain->fused_form();
  if (form.built_ || ++form.runs_ == 1 || form.requested_.exchange(true)) return;
  // The other chore threads stay free for what jobs wait for.
  constexpr int kMostAtOnce = 2;
  if (++services.fusing > kMostAtOnce) {
    --services.fusing;
    form.requested_ = false;
    return;
  }
  services.workers.post(Pool::kChores, [&services, plain] {
    plain->fused_form().build(*plain, services);
    --services.fusing;
  });
}

std::optional<bool> FusedForm::settled(Mode mode, Fusion fusion) const noexcept {
  if (!may_fuse(mode, fusion)) return false;
  if (fusion == Fusion::kOn) return built_ ? std::optional(twin_ != nullptr) : std::nullopt;
  const Stage stage = stage_;
  return is_final(stage) ? std::optional(stage == Stage::kKeptFused) : std::nullopt;
}

FusedForm::Choice FusedForm::choose(Compiled& plain, bool known_bindings) {
  Stage stage = stage_;
  if (is_final(stage)) return {.fused = stage == Stage::kKeptFused, .settled = true};
  if (!built_ || !twin_) return {};
  const std::optional<double> plain_us = plain.settled_us(known_bindings);
  if (!plain_us) return {};
  if (stage == Stage::kTuningPlain) {
    return {.fused = true, .switched = stage_.compare_exchange_strong(stage, Stage::kTuningFused)};
  }
  const std::optional<double> fused_us = twin_->settled_us(known_bindings);
  if (!fused_us) return {.fused = true};
  const Stage kept = *fused_us < *plain_us ? Stage::kKeptFused : Stage::kKeptPlain;
  const bool decided_here = stage_.compare_exchange_strong(stage, kept);
  const bool fused = keeps_fused();
  return {.fused = fused, .settled = true, .switched = decided_here && !fused};
}

void FusedForm::report_failure() noexcept {
  Stage on_trial = Stage::kTuningFused;
  stage_.compare_exchange_strong(on_trial, Stage::kKeptPlain);
}

}  // namespace launcher::exec
