#include "ipc/protocol/request_guard.hpp"

#include <array>

#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

/// For "after", and for any field that is never long when it is right.
constexpr std::size_t kMaxParts = std::size_t{1} << 20U;

void require_short(const OpenValue& field) {
  if (field.parts <= kMaxParts) return;
  throw Error(ErrorCode::kInvalidRequest,
              "field " + quote(field.name) + " cannot have so many values");
}

}  // namespace

void guard_request(std::span<const OpenValue> open, const Admit& admit) {
  const std::string_view field = open.size() > 1 ? open[1].name : "";
  if (admit) {
    admit(field == "dag" ? tasks_in(open.subspan(1)) : 0, open.front().parts * kBytesPerJsonPart);
  }
  if (open.front().items > kMaxParts) {
    throw Error(ErrorCode::kInvalidRequest, "a request is an object with a few fields");
  }
  if (field == "dag") {
    guard_dag(open.subspan(1));
  } else if (field == "buffer" && open.size() > 2) {
    guard_dag(std::array{open[0], OpenValue{"buffers"}, open[1], open[2]});
  } else if (field == "inputs") {
    // The members of a place have names, and the items of an array have none.
    if (open.size() > 3 && !open[3].name.empty()) require_short(open[3]);
  } else if (open.size() > 1) {
    require_short(open[1]);
  }
}

}  // namespace launcher::ipc
