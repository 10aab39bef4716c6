#include "torch/operators/foreign.hpp"

#include <atomic>
#include <deque>
#include <mutex>
#include <sstream>
#include <unordered_map>

#include "torch/compat/settings.hpp"

namespace launcher::pytorch {
namespace {

std::atomic<std::size_t> registrations = 0;

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

// The dispatcher tells where each kernel came from in words alone, a line for each.
bool has_native_kernel(const c10::OperatorHandle& op) {
  std::istringstream state(op.dumpState());
  for (std::string line; std::getline(state, line);) {
    const bool is_kernel = contains(line, " :: ") && !line.starts_with("ADInplaceOrView");
    if (is_kernel && !contains(line, ".py:") && !contains(line, "/dev/null")) return true;
  }
  return false;
}

}  // namespace

Foreign::Foreign(const c10::OperatorHandle& op) : traits(op), is_python(!has_native_kernel(op)) {
  const auto gives_tensor = [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType && result.alias_info() == nullptr;
  };
  const auto is_tagged = [&](at::Tag tag) { return op.hasTag(tag); };
  const auto is_named = [&](std::string_view part) { return contains(traits.name, part); };
  is_declared =
      op.schema().aliasAnalysis() == c10::AliasAnalysisKind::FROM_SCHEMA &&
      op.hasKernelForDispatchKey(c10::DispatchKey::Meta) &&
      std::ranges::all_of(op.schema().returns(), gives_tensor) &&
      std::ranges::none_of(std::array{at::Tag::cudagraph_unsafe, at::Tag::dynamic_output_shape,
                                      at::Tag::data_dependent_output},
                           is_tagged) &&
      std::ranges::none_of(std::array{"c10d", "symm_mem::", "fsdp::", "inductor::"}, is_named);
}

std::string Foreign::reason_against(std::span<const c10::IValue> arguments) const {
  if (!is_python && !is_declared) return "which does not declare all that it reads and writes";
  bool needs_gradient = false;
  bool has_tensor = false;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position /*position*/) {
    needs_gradient |= tensor.requires_grad() && c10::GradMode::is_enabled();
    has_tensor = true;
  });
  const Modes modes = Modes::current();
  if (needs_gradient) return "which has a backward pass of its own";
  if (is_python) return {};
  const auto is_object = [](const c10::IValue& value) {
    return value.isObject() || value.isPyObject();
  };
  if (!has_tensor || std::ranges::any_of(arguments, is_object))
    return "which takes more than tensors and numbers";
  return modes.casts_on_cpu || modes.casts_on_gpu ? "under autocast" : "";
}

const Foreign& kind_of_foreign(const c10::OperatorHandle& op) {
  struct Known {
    std::mutex mutex;
    std::deque<Foreign> all;
    std::unordered_map<c10::OperatorName, std::pair<const Foreign*, std::size_t>> latest;
  };
  static Known& known = *new Known;  // Workers may outlive the statics.
  const std::scoped_lock lock(known.mutex);
  auto& [found, count] = known.latest[op.operator_name()];
  if (std::exchange(count, registration_count()) != registration_count() || found == nullptr) {
    found = &known.all.emplace_back(op);
  }
  return *found;
}

std::size_t registration_count() noexcept { return registrations; }
void note_registration() noexcept { ++registrations; }

}  // namespace launcher::pytorch
