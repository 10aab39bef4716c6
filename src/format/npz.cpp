// A .npz file is a zip archive of .npy files.
#include <zip.h>

#include <algorithm>
#include <map>

#include "format/array_source.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"

namespace launcher::format {
namespace {

constexpr std::string_view kSuffix = ".npy";
// The most that deflate can make of one byte.
constexpr std::uint64_t kMaxExpansion = 1032;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

[[noreturn]] void damaged(std::string_view cause) {
  ops::refuse("it is a zip archive that is cut short or damaged ({})", cause);
}

Archive open_archive(const std::filesystem::path& file) {
  int code = 0;
  Archive archive(zip_open(file.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  damaged(cause);
}

class NpzFile final : public ArrayFiles::Source {
 public:
  explicit NpzFile(const std::filesystem::path& file) : archive_(open_archive(file)) {
    std::error_code unknown;
    const std::uint64_t file_bytes = std::filesystem::file_size(file, unknown);
    std::map<std::string, zip_stat_t> members;
    std::uint64_t packed_bytes = 0;
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
      zip_stat_t member;
      if (zip_stat_index(archive_.get(), static_cast<zip_uint64_t>(i), 0, &member) != 0) {
        damaged(zip_strerror(archive_.get()));
      }
      if (member.comp_size > file_bytes - packed_bytes)
        damaged("its members overlap, or pass its end");
      packed_bytes += member.comp_size;
      std::string_view name = member.name;
      if (!name.ends_with(kSuffix) || name == kSuffix) continue;
      name.remove_suffix(kSuffix.size());
      if (!members.emplace(name, member).second) ops::refuse("it has {} twice", quote(name));
    }
    for (const auto& [key, member] : members) {
      keys_.push_back(key);
      members_.push_back(member);
    }
  }

  [[nodiscard]] const std::vector<std::string>& keys() const override { return keys_; }

  StoredArray describe(std::size_t key) override {
    const Member member = open_member(key);
    return read_npy_header(reader(member), members_[key].size);
  }

  void read(std::size_t key, std::span<std::byte> bytes) override {
    const Member member = open_member(key);
    read_npy_header(reader(member), members_[key].size);
    read_exactly(reader(member), bytes);
    // The checksum is compared only at the member's end.
    std::byte beyond{};
    if (reader(member)({&beyond, 1}) != 0) ops::refuse("it has bytes past the array's end");
  }

 private:
  Member open_member(std::size_t key) {
    const zip_stat_t& about = members_[key];
    if (about.comp_method != ZIP_CM_STORE && about.comp_method != ZIP_CM_DEFLATE) {
      ops::refuse("it is compressed with method {}, and NumPy uses only deflate",
                  about.comp_method);
    }
    if (about.size / (about.comp_method == ZIP_CM_STORE ? 1 : kMaxExpansion) > about.comp_size) {
      damaged(fmt::format("it claims to hold {} bytes in {}", about.size, about.comp_size));
    }
    Member member(zip_fopen_index(archive_.get(), about.index, 0), zip_fclose);
    if (!member) damaged(zip_strerror(archive_.get()));
    return member;
  }

  static ReadBytes reader(const Member& member) {
    return [file = member.get()](std::span<std::byte> bytes) {
      // libzip gives zlib no more than 4 GiB at once.
      constexpr std::size_t kChunkBytes = std::size_t{1} << 28U;
      std::size_t done = 0;
      while (done < bytes.size()) {
        const zip_int64_t count =
            zip_fread(file, bytes.data() + done, std::min(kChunkBytes, bytes.size() - done));
        if (count < 0) damaged(zip_file_strerror(file));
        if (count == 0) break;
        done += static_cast<std::size_t>(count);
      }
      return done;
    };
  }

  Archive archive_;
  std::vector<std::string> keys_;
  std::vector<zip_stat_t> members_;
};

}  // namespace

std::shared_ptr<ArrayFiles::Source> open_npz(const std::filesystem::path& file) {
  return std::make_shared<NpzFile>(file);
}

}  // namespace launcher::format
