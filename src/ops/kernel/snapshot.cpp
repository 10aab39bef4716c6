#include "ops/kernel/snapshot.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <optional>

#include "launcher/text.hpp"
#include "ops/call.hpp"
#include "ops/input_file.hpp"
#include "ops/kernel/image.hpp"

namespace launcher::ops {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::size_t kMaxFileBytes = std::size_t{256} << 20U;
constexpr std::size_t kMaxHeaders = 1000;

FileStamp stamp_of(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return {};
  return {status.st_ino, status.st_size,
          std::chrono::seconds(status.st_ctim.tv_sec) +
              std::chrono::nanoseconds(status.st_ctim.tv_nsec)};
}

std::string read_file(const fs::path& file) {
  std::ifstream input = open_input(file);
  return read_all(input, file, kMaxFileBytes);
}

std::string as_text(std::string bytes, const std::string& name) {
  if (bytes.find('\0') != std::string::npos) refuse("{} is not text in UTF-8", quote(name));
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

// The name in a line of the form `#include "name"`.
std::optional<std::string_view> included_by(std::string_view line) {
  for (const std::string_view token : {"#", "include", "\""}) {
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
    if (!line.starts_with(token)) return std::nullopt;
    line.remove_prefix(token.size());
  }
  const std::size_t end = line.find('"');
  return end == std::string_view::npos ? std::nullopt : std::optional(line.substr(0, end));
}

// The compiler finds headers in memory by name alone, so each is renamed to its path from the root.
class HeaderCollector {
 public:
  HeaderCollector(const fs::path& root, Provenance& provenance)
      : root_(fs::weakly_canonical(fs::absolute(root))), provenance_(provenance) {}

  KernelCode collect(std::string name, std::string_view source) {
    code_.name = std::move(name);
    code_.bytes = rename_includes(source, root_);
    while (!unread_.empty()) {
      const fs::path file = std::move(unread_.back());
      unread_.pop_back();
      std::string text = rename_includes(as_text(read_file(file), file), file.parent_path());
      code_.headers[name_of(file)] = std::move(text);
    }
    return std::move(code_);
  }

 private:
  [[nodiscard]] std::string name_of(const fs::path& file) const {
    // The prefix keeps it from standing in for a toolkit header of the same name.
    return "." / file.lexically_relative(root_);
  }

  std::string rename_includes(std::string_view text, const fs::path& directory) {
    std::string renamed;
    while (!text.empty()) {
      std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
      text.remove_prefix(line.size());
      if (const std::optional<std::string_view> spelled = included_by(line)) {
        const auto start = static_cast<std::size_t>(spelled->data() - line.data());
        renamed.append(line.substr(0, start)).append(resolve(*spelled, directory));
        line.remove_prefix(start + spelled->size());
      }
      renamed += line;
    }
    return renamed;
  }

  std::string resolve(std::string_view spelled, const fs::path& directory) {
    provenance_.note(directory / spelled);
    std::error_code failure;
    const fs::path file = fs::canonical(directory / spelled, failure);
    // It may be the toolkit's, or in a comment: the compiler will say if it is missing.
    if (failure || !fs::is_regular_file(file, failure)) return std::string(spelled);
    if (code_.headers.try_emplace(name_of(file)).second) unread_.push_back(file);
    if (code_.headers.size() > kMaxHeaders) {
      refuse("{} includes more than {} files", quote(code_.name), kMaxHeaders);
    }
    return name_of(file);
  }

  fs::path root_;
  Provenance& provenance_;
  KernelCode code_{.is_source = true};
  std::vector<fs::path> unread_;
};

}  // namespace

void Provenance::note(const fs::path& file) {
  const FileStamp stamp = stamp_of(file);
  // File times move in steps: of a kernel tick, or of up to two seconds where they are whole.
  const std::chrono::nanoseconds step = stamp.changed % 1s == 0s ? 2s : 20ms;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  doubtful_ = doubtful_ || now < stamp.changed + step;
  files_.emplace_back(file, stamp);
}

bool Provenance::is_current() const {
  return !doubtful_ && std::ranges::all_of(files_, [](const auto& noted) {
    return stamp_of(noted.first) == noted.second;
  });
}

KernelCode snapshot_file(const fs::path& file, Provenance& provenance) {
  const fs::path extension = file.extension();
  const std::string name = file.filename();
  if (extension != ".cu" && extension != ".ptx" && extension != ".cubin" &&
      extension != ".fatbin") {
    refuse("the module {} must be a .cu, .ptx, .cubin or .fatbin file", quote(name));
  }
  provenance.note(file);
  std::string bytes = read_file(file);
  if (extension == ".cu") {
    return HeaderCollector(fs::absolute(file).parent_path(), provenance)
        .collect(name, as_text(std::move(bytes), name));
  }
  if (extension == ".ptx") {
    bytes.erase(bytes.find_last_not_of('\0') + 1);  // NVRTC ends its PTX with one.
    bytes = as_text(std::move(bytes), name);
    check_ptx(bytes, name);
  } else {
    check_binary(bytes, name);
  }
  return {.name = name, .bytes = std::move(bytes)};
}

KernelCode snapshot_source(const std::string& source, const fs::path& directory,
                           Provenance& provenance) {
  return HeaderCollector(directory, provenance).collect("source", as_text(source, "source"));
}

}  // namespace launcher::ops
