#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "format/encoding.hpp"
#include "format/open_file.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

constexpr std::size_t kMaxDagBytes = std::size_t{256} << 20U;
constexpr std::size_t kReadBytes = 65536;

Error unreadable(std::string_view source,
                 const std::string& cause = std::generic_category().message(errno)) {
  return {ErrorCode::kInvalidDag, fmt::format("{}: cannot read it: {}", printable(source), cause)};
}

void require_short(std::size_t size_bytes, std::string_view source) {
  if (size_bytes <= kMaxDagBytes) return;
  throw unreadable(source, fmt::format("it is longer than {}; put large data in .npy files",
                                       format_bytes(kMaxDagBytes)));
}

}  // namespace

std::string read_dag_text(int descriptor, std::string_view source) {
  std::string text;
  if (struct stat status{}; fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
    require_short(static_cast<std::size_t>(status.st_size), source);
    text.reserve(static_cast<std::size_t>(status.st_size));
  }
  std::array<char, kReadBytes> block{};
  while (const ssize_t count = ::read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw unreadable(source);
    require_short(text.size() + static_cast<std::size_t>(count), source);
    text.append(block.data(), static_cast<std::size_t>(count));
  }
  return format::from_wide(text, source).value_or(std::move(text));
}

std::string read_dag_text(const std::filesystem::path& file, std::string_view source) {
  const format::OpenFile opened(std::fopen(file.c_str(), "rbe"));
  if (!opened) throw unreadable(source);
  return read_dag_text(fileno(opened.get()), source);
}

Graph load_dag(const std::filesystem::path& file, const Registry& registry) {
  const DagOrigin origin{file.string(), file.parent_path()};
  const Value document = parse_json(read_dag_text(file, origin.source), origin.source, guard_dag);
  return read_dag(document, origin, registry);
}

}  // namespace launcher
