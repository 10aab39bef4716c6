#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "format/npy_header.hpp"
#include "kernels/numbers.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

// A file that takes its name only once it is complete.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path target)
      : target_(std::move(target)),
        draft_(target_.parent_path() /
               fmt::format(".launcher-{}-{:x}.tmp", getpid(), std::random_device()())),
        file_(std::fopen(draft_.c_str(), "wbxe")) {
    require(file_ != nullptr);
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    static_cast<void>(std::fclose(file_));
    if (!committed_) unlink(draft_.c_str());
  }

  void write(std::span<const std::byte> bytes) {
    require(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_) == 1);
  }

  void commit() {
    require(std::fflush(file_) == 0 && fsync(fileno(file_)) == 0 &&
            std::rename(draft_.c_str(), target_.c_str()) == 0);
    committed_ = true;
  }

 private:
  void require(bool succeeded) const {
    if (succeeded) return;
    const std::string cause = std::generic_category().message(errno);
    throw Error(ErrorCode::kIoError,
                fmt::format("cannot write {}: {}", quote(target_.string()), cause));
  }

  std::filesystem::path target_;
  std::filesystem::path draft_;
  std::FILE* file_;
  bool committed_ = false;
};

void write_widened(AtomicFile& file, std::span<const kernels::BFloat16> values) {
  constexpr std::size_t kChunkElements = 1U << 16U;
  std::vector<float> wide;
  for (; !values.empty(); values = values.subspan(wide.size())) {
    wide.resize(std::min(values.size(), kChunkElements));
    std::ranges::transform(values.first(wide.size()), wide.begin(),
                           kernels::convert<float, kernels::BFloat16>);
    file.write(std::as_bytes(std::span(wide)));
  }
}

}  // namespace

void save_npy(const std::filesystem::path& file, const Array& array) {
  const TensorType& type = array.type();
  const bool widen = type.dtype == DType::kBFloat16;  // NumPy has no such type.
  const std::string preamble =
      format::npy_preamble({type.shape, widen ? DType::kFloat32 : type.dtype});
  AtomicFile output(file);
  output.write(std::as_bytes(std::span(preamble)));
  if (widen) {
    write_widened(output,
                  {static_cast<const kernels::BFloat16*>(array.storage().get()), type.elements()});
  } else {
    output.write(array.bytes());
  }
  output.commit();
}

}  // namespace launcher
