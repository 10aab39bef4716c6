// The limits on a DAG's fields that are worth checking before the whole text is parsed.
#include "format/section.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

using Open = std::span<const OpenValue>;

/// Of any other list in a task, and of "outputs". A DAG file has room for hardly more tasks.
constexpr std::size_t kMaxListItems = std::size_t{1} << 22U;
/// For a field that is never long when it is right. Up to here the reader says what is wrong.
constexpr std::size_t kMaxStrayParts = std::size_t{1} << 20U;
/// A kernel's argument is an object, a name and a value.
constexpr std::size_t kPartsPerItem = 3;

void require_at_most(const OpenValue& field, std::size_t most) {
  if (field.items <= most && field.parts <= kPartsPerItem * most) return;
  ops::refuse("{} has more than {} items, which is the limit", quote(field.name), most);
}

void require_short(const OpenValue& field) {
  if (field.parts <= kMaxStrayParts) return;
  ops::refuse("{} is not a field that can have so many values", quote(field.name));
}

void guard_buffer_field(const OpenValue& field) {
  if (field.name == "shape") require_at_most(field, kMaxDimensions);
  if (field.name != "data") require_short(field);
}

void guard_task_field(const OpenValue& field) {
  if (field.name == "id" || field.name == "op" || field.name == "notify") require_short(field);
  require_at_most(
      field, field.name == "out" || field.name == "args" ? format::kMaxOutputs : kMaxListItems);
}

}  // namespace

void guard_dag(Open open) {
  if (open.front().items > kMaxStrayParts) ops::refuse("expected an object with a few fields");
  if (open.size() < 2) return;
  const OpenValue& field = open[1];
  if (field.name == "buffers") {
    if (open.size() > 3) guard_buffer_field(open[3]);
  } else if (field.name == "tasks") {
    if (open.size() > 3) guard_task_field(open[3]);
  } else if (field.name == "outputs") {
    require_at_most(field, kMaxListItems);
  } else {
    require_short(field);
  }
}

}  // namespace launcher
