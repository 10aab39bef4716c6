#include "graph/overflow.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::graph {
namespace {

bool is_integer_sum(const Call& call) {
  return call.operation->name == "sum" && is_integer(call.arguments.outputs.front().dtype);
}

}  // namespace

bool may_overflow(const Structure& structure) {
  return std::ranges::any_of(structure.calls, is_integer_sum);
}

Error overflow_error(const Structure& structure, std::uint32_t mark) {
  const BufferId out{mark - 1};
  const DType dtype = structure.buffer(out).type.dtype;
  return {ErrorCode::kTaskFailed,
          fmt::format(R"(the sum written to {} does not fit in {}; "cast" its input to {} first)",
                      quote(structure.buffer_name(out)), to_string(dtype),
                      dtype == DType::kInt64 ? "float64" : "int64")};
}

}  // namespace launcher::graph
