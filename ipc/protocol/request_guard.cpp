#include "ipc/protocol/request_guard.hpp"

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

/// `open` starts at the request, and reaches a member of its "inputs".
void guard_input(std::span<const OpenValue> open, const InputShape& input_shape) {
  const OpenValue& input = open[2];
  if (!input.is_list) {
    require_short(input);
    return;
  }
  std::optional<Shape> declared = open[0].integers_at({"dag", "buffers", input.name, "shape"});
  const std::optional<Shape> handle = open[0].integers_at({"handle"});
  if (input_shape && handle && handle->size() == 1 && input.parts > kMaxParts) {
    declared = input_shape(handle->front(), std::string(input.name));
  }
  try {
    guard_array(open.subspan(2), declared);
  } catch (const Error& error) {
    throw Error(ErrorCode::kInvalidArgument, "input " + quote(input.name) + ": " + error.what());
  }
}

}  // namespace

void guard_request(std::span<const OpenValue> open, const Admit& admit,
                   const InputShape& input_shape) {
  const std::string_view field = open.size() > 1 ? open[1].name : "";
  if (admit) {
    admit(field == "dag" ? tasks_in(open.subspan(1)) : 0, open.front().parts * kBytesPerJsonPart);
  }
  if ((open.front().is_list ? open.front().parts : open.front().items) > kMaxParts) {
    throw Error(ErrorCode::kInvalidRequest, "a request is an object with a few fields");
  }
  if (field == "dag") {
    guard_dag(open.subspan(1));
  } else if (field == "buffer") {
    guard_buffer(open.subspan(1));
  } else if (field == "inputs" && !open[1].is_list) {
    if (open.size() > 2) guard_input(open, input_shape);
  } else if (open.size() > 1) {
    require_short(open[1]);
  }
}

}  // namespace launcher::ipc
