#include "program/bindings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::program {
namespace {

void check_bindings(const graph::Structure& structure, const std::vector<BufferId>& externals,
                    const Bindings& bindings) {
  const auto name = [&](BufferId id) { return quote(structure.buffer_name(id)); };
  std::vector<std::pair<std::uintptr_t, BufferId>> starts;
  for (std::size_t i = 0; i < externals.size(); ++i) {
    const graph::Buffer& buffer = structure.buffer(externals[i]);
    const auto address = reinterpret_cast<std::uintptr_t>(bindings[i]);
    if (buffer.size_bytes == 0) continue;
    if (address == 0 || address % size_of(buffer.type.dtype) != 0) {
      throw Error(ErrorCode::kInvalidArgument,
                  fmt::format("external buffer {} {}", name(externals[i]),
                              address == 0 ? "has no address; bind memory to it for the run"
                                           : "has an address that is not aligned for its type"));
    }
    starts.emplace_back(address, externals[i]);
  }
  std::ranges::sort(starts);
  // The buffers so far that reach furthest: of all, and of those written.
  std::pair<std::uintptr_t, BufferId> any;
  std::pair<std::uintptr_t, BufferId> written;
  for (const auto& [start, id] : starts) {
    const graph::Buffer& buffer = structure.buffer(id);
    if (const auto& rival = buffer.written ? any : written; start < rival.first) {
      throw Error(ErrorCode::kInvalidArgument,
                  fmt::format("external buffers {} and {} overlap and one is written; wrap the "
                              "memory once, and use Graph::view for its parts",
                              name(rival.second), name(id)));
    }
    any = std::max(any, std::pair(start + buffer.size_bytes, id));
    if (buffer.written) written = std::max(written, std::pair(start + buffer.size_bytes, id));
  }
}

}  // namespace

bool RecentBindings::admit(const graph::Structure& structure,
                           const std::vector<BufferId>& externals, const Bindings& bindings) {
  const auto found = std::ranges::find(recent_, bindings);
  if (found != recent_.end()) {
    std::rotate(recent_.begin(), found, std::next(found));
    return true;
  }
  check_bindings(structure, externals, bindings);
  recent_.push_front(bindings);
  if (recent_.size() > kMaxBindings) recent_.pop_back();
  return false;
}

}  // namespace launcher::program
