// The limits on a DAG's fields that are worth checking before the whole text is parsed.
#include "format/section.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

using format::kMaxStrayParts;
using Open = std::span<const OpenValue>;

/// Of any other list in a task, and of "outputs". A DAG file has room for hardly more tasks.
constexpr std::size_t kMaxListItems = std::size_t{1} << 22U;
/// An object, a name and a value: a kernel's argument, or the least that a task has.
constexpr std::size_t kPartsPerItem = 3;

void require_at_most(const OpenValue& field, std::size_t most) {
  if (field.items <= most && field.parts <= kPartsPerItem * most) return;
  ops::refuse("{} has more than {} items, which is the limit", quote(field.name), most);
}

void require_short(const OpenValue& field) {
  if (field.parts <= kMaxStrayParts) return;
  ops::refuse("{} is not a field that can have so many values", quote(field.name));
}

/// Refuses a long list where an object belongs, or an object with more fields than any has.
void require_few_fields(const OpenValue& object) {
  if ((object.is_list ? object.parts : object.items) <= kMaxStrayParts) return;
  ops::refuse("expected an object with a few fields");
}

/// Refuses a long collection whose members are too small to be objects with a field each.
void require_objects(const OpenValue& field, bool is_list) {
  if (field.parts <= kMaxStrayParts) return;
  const std::size_t least = is_list ? kPartsPerItem : 1 + kPartsPerItem;
  if (field.is_list == is_list && field.parts + least >= least * field.items) return;
  ops::refuse("{} must be {} of objects that are not empty", quote(field.name),
              is_list ? "a list" : "an object");
}

void guard_named_buffer(Open open) {
  try {
    guard_buffer(open);
  } catch (const Error& error) {
    ops::refuse("buffer {}: {}", quote(open.front().name), error.what());
  }
}

/// A plugin's operation may have a field of such a name too, which then holds no objects.
bool is_body(const OpenValue& field) {
  return (field.name == "tasks" || field.name == "then" || field.name == "else") &&
         field.non_numbers != 0;
}

void guard_task(Open open) {
  require_few_fields(open.front());
  if (open.size() < 2 || open.front().is_list) return;
  const OpenValue& field = open[1];
  if (field.name == "id" || field.name == "op" || field.name == "notify") require_short(field);
  if (is_body(field)) {
    require_objects(field, /*is_list=*/true);
    if (open.size() > 2) guard_task(open.subspan(2));
    return;
  }
  require_at_most(
      field, field.name == "out" || field.name == "args" ? format::kMaxOutputs : kMaxListItems);
}

}  // namespace

void guard_buffer(Open open) {
  const OpenValue& buffer = open.front();
  require_few_fields(buffer);
  if (buffer.is_list) return;
  if (open.size() == 1) {
    if (buffer.parts <= kMaxStrayParts) return;
    // The shape may have come after the data.
    const std::optional<Shape> declared = buffer.integers_at({"shape"});
    const std::optional<Shape> nesting = buffer.nesting_at({"data"});
    if (declared && nesting) format::require_shape(*nesting, 0, *declared);
  } else if (open[1].name == "data") {
    guard_array(open.subspan(1), buffer.integers_at({"shape"}));
  } else if (open[1].name == "shape") {
    require_at_most(open[1], kMaxDimensions);
  } else {
    require_short(open[1]);
  }
}

void guard_dag(Open open) {
  require_few_fields(open.front());
  if (open.size() < 2 || open.front().is_list) return;
  const OpenValue& field = open[1];
  if (field.name == "buffers") {
    require_objects(field, /*is_list=*/false);
    if (open.size() > 2 && !field.is_list) guard_named_buffer(open.subspan(2));
  } else if (field.name == "tasks") {
    require_objects(field, /*is_list=*/true);
    if (open.size() > 2) guard_task(open.subspan(2));
  } else if (field.name == "outputs") {
    require_at_most(field, kMaxListItems);
  } else {
    require_short(field);
  }
}

}  // namespace launcher
