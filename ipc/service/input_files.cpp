#include "ipc/service/input_files.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <system_error>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {

namespace fs = std::filesystem;

fs::path resolved(const fs::path& file) {
  constexpr int kMostLinks = 40;
  std::error_code failure;
  std::error_code ignored;
  fs::path path = fs::weakly_canonical(fs::absolute(file, failure), failure);
  // That leaves a link to what is yet to be written.
  for (int links = 0; !failure && links < kMostLinks && !fs::exists(path, ignored); ++links) {
    fs::path followed;
    for (const fs::path& part : path) {
      const fs::path target = fs::read_symlink(followed / part, ignored);
      followed /= target.empty() ? part : target;
    }
    if (followed == path) break;
    path = fs::weakly_canonical(followed, failure);
  }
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

void InputFiles::require_spared_by_outputs(std::span<const fs::path> outputs) const {
  if (outputs.empty()) return;
  std::set<fs::path> inputs;
  for (const auto& entry : files_) inputs.insert(resolved(entry.first));
  for (const fs::path& output : outputs) {
    if (!inputs.contains(resolved(output))) continue;
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("cannot save an output as {}: this run reads that file; choose another "
                            "folder, or another name for the output",
                            quote(output.string())));
  }
}

}  // namespace launcher::ipc
