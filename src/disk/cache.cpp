#include "disk/cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <vector>

namespace launcher::disk {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxFileBytes = std::size_t{16} << 20U;
constexpr std::size_t kDigestBytes = 16;

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>{}(bytes));
}

// Empty if it is not a regular file of a likely size.
std::string read_whole(const fs::path& file) {
  std::error_code failure;
  if (!fs::is_regular_file(file, failure)) return {};
  // The size is the open file's, since another may take its name at any moment.
  std::ifstream stream(file, std::ios::binary | std::ios::ate);
  const auto size_bytes = static_cast<std::size_t>(stream.tellg());
  if (!stream || size_bytes > kMaxFileBytes) return {};
  std::string bytes(size_bytes, '\0');
  return stream.seekg(0).read(bytes.data(), std::ssize(bytes)) ? bytes : "";
}

const char* variable(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment.
  return std::getenv(name);
}

}  // namespace

fs::path Cache::default_folder() {
  if (const char* chosen = variable("LAUNCHER_CACHE_DIR")) return chosen;
  if (const char* cache = variable("XDG_CACHE_HOME"); cache != nullptr && *cache == '/') {
    return fs::path(cache) / "launcher";
  }
  const char* home = variable("HOME");
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache/launcher" : fs::path();
}

fs::path Cache::file_for(std::string_view key) const {
  return folder_ / fmt::format("{}{}", prefix_, digest(key));
}

std::string Cache::heading(std::string_view key) const {
  return fmt::format("{}{}\n{}", prefix_, key.size(), key);
}

bool Cache::is_ours() const {
  struct stat status{};
  return stat(folder_.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::string> Cache::find(std::string_view key) const {
  if (!is_ours()) return std::nullopt;
  const fs::path file = file_for(key);
  const std::string bytes = read_whole(file);
  const std::string start = heading(key);
  if (bytes.size() < start.size() + kDigestBytes || !bytes.starts_with(start)) return std::nullopt;
  std::string value = bytes.substr(start.size(), bytes.size() - start.size() - kDigestBytes);
  if (!bytes.ends_with(digest(value))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  return value;
}

void Cache::store(std::string_view key, std::string_view value) const {
  std::error_code failure;
  // It is private from its first moment, or another process could find it open and distrust it.
  fs::create_directories((folder_ / "").parent_path().parent_path(), failure);
  mkdir(folder_.c_str(), S_IRWXU);
  if (!is_ours()) return;
  // Renaming is atomic, so a reader sees one writer's whole file or none.
  const fs::path file = file_for(key);
  std::string draft = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) return;
  const std::string bytes = fmt::format("{}{}{}", heading(key), value, digest(value));
  const bool written = write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes);
  if (close(descriptor) != 0 || !written || std::rename(draft.c_str(), file.c_str()) != 0) {
    fs::remove(draft, failure);
  }
  prune();
}

void Cache::prune() const {
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  std::error_code failure;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder_, failure);
       !failure && entry != fs::directory_iterator(); entry.increment(failure)) {
    if (entry->path().filename().string().starts_with(prefix_)) {
      files.emplace_back(entry->last_write_time(ignored), entry->path());
    }
  }
  std::ranges::sort(files, std::greater());
  std::size_t size_bytes = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::uintmax_t own_bytes = fs::file_size(files[i].second, failure);
    if (!failure) size_bytes += own_bytes;
    if (i >= kMaxFiles || size_bytes > kMaxBytes) fs::remove(files[i].second, ignored);
  }
}

}  // namespace launcher::disk
