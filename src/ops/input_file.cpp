#include "ops/input_file.hpp"

#include <cerrno>
#include <system_error>

#include "launcher/text.hpp"
#include "ops/call.hpp"

namespace launcher::ops {
namespace {

[[noreturn]] void cannot_read(const std::filesystem::path& file, std::string_view cause) {
  refuse("cannot read {}: {}", quote(file.string()), cause);
}

}  // namespace

std::ifstream open_input(const std::filesystem::path& file) {
  std::error_code failure;
  const std::filesystem::file_status status = std::filesystem::status(file, failure);
  if (failure) cannot_read(file, failure.message());
  if (is_directory(status)) cannot_read(file, "it is a folder");
  if (!is_regular_file(status)) cannot_read(file, "it is not a regular file");
  std::ifstream input(file, std::ios::binary);
  if (!input) cannot_read(file, std::generic_category().message(errno));
  return input;
}

std::string read_all(std::istream& input, const std::filesystem::path& file,
                     std::size_t max_bytes) {
  constexpr std::size_t kChunkBytes = 1U << 16U;
  std::string bytes;
  while (input) {
    const std::size_t size = bytes.size();
    bytes.resize(size + kChunkBytes);
    input.read(bytes.data() + size, kChunkBytes);
    bytes.resize(size + static_cast<std::size_t>(input.gcount()));
    if (bytes.size() > max_bytes) cannot_read(file, "it is over " + format_bytes(max_bytes));
  }
  if (!input.eof()) cannot_read(file, std::generic_category().message(errno));
  return bytes;
}

}  // namespace launcher::ops
