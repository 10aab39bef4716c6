#include "ipc/service/input_files.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <system_error>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {

namespace fs = std::filesystem;

fs::path resolved(const fs::path& file) {
  std::error_code failure;
  const fs::path path = fs::weakly_canonical(fs::absolute(file, failure), failure);
  return failure ? file : path;
}

std::optional<InputFiles::Stamp> InputFiles::stamp_of(const fs::path& file) {
  constexpr std::int64_t kNanosecondsPerSecond = 1'000'000'000;
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) return std::nullopt;
  return Stamp{status.st_ino, status.st_size,
               status.st_mtim.tv_sec * kNanosecondsPerSecond + status.st_mtim.tv_nsec};
}

void InputFiles::add(const fs::path& file) {
  if (!files_.contains(file)) files_.emplace(file, stamp_of(file));
}

void InputFiles::add_unwatched(const fs::path& file) { files_[file].reset(); }

bool InputFiles::watches_any() const {
  return std::ranges::any_of(files_, [](const auto& file) { return file.second.has_value(); });
}

void InputFiles::require_unchanged() const {
  for (const auto& [file, stamp] : files_) {
    if (!stamp || stamp_of(file).value_or(*stamp) == *stamp) continue;
    throw Error(
        ErrorCode::kInvalidDag,
        fmt::format(R"({} has changed since it was read, and this job has an "after", so it )"
                    "could mean either contents; send the DAG again",
                    quote(file.string())));
  }
}

void InputFiles::require_spared(const fs::path& report) const {
  std::error_code ignored;
  // Anything else is added to, not replaced.
  if (fs::exists(report, ignored) && !fs::is_regular_file(report, ignored)) return;
  const fs::path target = resolved(report);
  for (const auto& entry : files_) {
    if (!fs::equivalent(report, entry.first, ignored) && resolved(entry.first) != target) continue;
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("cannot write {}: this run reads or writes that file already; choose "
                            "another name",
                            quote(report.string())));
  }
}

}  // namespace launcher::ipc
