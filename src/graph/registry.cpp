#include <fmt/core.h>

#include "launcher/error.hpp"
#include "launcher/operation.hpp"
#include "launcher/text.hpp"

namespace launcher {

void Registry::add(Operation operation) {
  if (operation.name.empty() || !operation.infer) {
    throw Error(ErrorCode::kInvalidArgument, "an operation needs a name and an infer function");
  }
  auto table = table_ ? std::make_shared<Table>(*table_) : std::make_shared<Table>();
  const std::string name = operation.name;
  if (!table->emplace(name, std::make_shared<const Operation>(std::move(operation))).second) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("an operation called {} is already registered", quote(name)));
  }
  table_ = std::move(table);
}

const std::shared_ptr<const Operation>& Registry::find(std::string_view name) const {
  if (const auto found = table_->find(name); found != table_->end()) return found->second;
  std::vector<std::string_view> names;
  for (const auto& entry : *table_) names.emplace_back(entry.first);
  throw Error(ErrorCode::kInvalidDag,
              fmt::format("unknown operation {}{}", quote(name), suggestion(name, names)));
}

}  // namespace launcher
