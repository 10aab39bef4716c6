#include <gmock/gmock.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <csignal>

#include "format/atomic_file.hpp"
#include "ops/cases.hpp"
#include "ops/files.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using namespace std::string_literals;

std::string npy(std::string_view descr, std::string_view shape, const std::string& data,
                bool fortran = false, char version = 1) {
  const std::string header = fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n",
                                         descr, fortran ? "True" : "False", shape);
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + data;
}

class Npy : public ::testing::Test {
 protected:
  Array load(const std::string& bytes) { return load_npy(folder().write("a.npy", bytes)); }

  std::string refusal(const std::string& bytes) {
    const std::string error = folder().hide_path(error_of([&] { load(bytes); }));
    const std::string prefix = "invalid_dag: cannot read \"DIR/a.npy\": ";
    return error.starts_with(prefix) ? error.substr(prefix.size()) : "unexpected: " + error;
  }

  TemporaryFolder& folder() { return folder_; }

 private:
  TemporaryFolder folder_;
};

TEST_F(Npy, ReadsEveryVersionAndLayout) {
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_THAT(values_of(load(npy("'|b1'", "(2,)", "\1\0"s, false, version))), ElementsAre(1, 0));
  }
  EXPECT_THAT(values_of(load(npy("'>i4'", "(2L,)", "\0\0\1\2\xff\xff\xff\xfe"s))),
              ElementsAre(258, -2));
  EXPECT_THAT(values_of(load(npy("'|u1'", "(2, 3, 2)", "\1\2\3\4\5\6\7\10\11\12\13\14", true))),
              ElementsAre(1, 7, 3, 9, 5, 11, 2, 8, 4, 10, 6, 12));
  EXPECT_THAT(values_of(load(npy("'<f2'", "()", "\0\x3e"s))), ElementsAre(1.5));
  EXPECT_EQ(to_string(load(npy("'<f8'", "(0, 3)", "", true)).type()), "float64[0, 3]");
}

TEST_F(Npy, IsRefusedWithTheCause) {
  EXPECT_EQ(refusal("1,2,3"),
            "it is not a .npy, .npz or safetensors file; convert CSV and the like with numpy.save");
  EXPECT_EQ(refusal("PK\3\4 archive"),
            "it is a zip archive that is cut short or damaged (Not a zip archive)");
  EXPECT_EQ(refusal(npy("'<f4'", "()", "", false, 4)), "it is of .npy version 4, not 1 to 3");
  EXPECT_EQ(refusal(npy("'|O'", "(1,)", "")), "it holds pickled Python objects, not numbers");
  EXPECT_EQ(refusal(npy("[('a', '<f4')]", "(1,)", "")),
            "it holds records; save each field as its own array");
  EXPECT_THAT(refusal(npy("'<c8'", "(1,)", "")), StartsWith("its type \"<c8\" is not supported"));
  EXPECT_EQ(refusal(npy("'<f4'", "(x,)", "")), "its header is damaged");
  EXPECT_EQ(refusal(npy("'<f4'", "(1000000000000,)", "abcd")),
            "it is cut short: float32[1000000000000] needs 4000000000000 bytes, and it has 4");
  EXPECT_THAT(refusal(npy("'<f4'", "(4294967296, 4294967296)", "")), HasSubstr("is too large"));
  const std::string whole = npy("'<f4'", "(1,)", "abcd");
  for (std::size_t size = 6; size < whole.size(); ++size) {
    EXPECT_THAT(refusal(whole.substr(0, size)), StartsWith("it is cut short"));
  }
}

TEST_F(Npy, WritesWhatNumPyWrites) {
  save_npy(folder().path() / "a.npy", Array({2}, std::vector<std::uint8_t>{1, 2}));
  EXPECT_EQ(contents_of(folder().path() / "a.npy"),
            "\x93NUMPY\1\0v\0{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }"s +
                std::string(60, ' ') + "\n\1\2");
}

TEST_F(Npy, EveryTypeComesBackWithBFloat16AsFloat32) {
  for (const DType dtype : kAllTypes) {
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{3, 30'000}}) {
      const Values values = scattered(shape, 0, 255);
      save_npy(folder().path() / "a.npy", array_of({shape, dtype}, values));
      const Array loaded = load_npy(folder().path() / "a.npy");
      EXPECT_EQ(to_string(loaded.type()),
                to_string(TensorType{shape, dtype == DType::kBFloat16 ? DType::kFloat32 : dtype}));
      EXPECT_EQ(values_of(loaded), values);
    }
  }
}

TEST_F(Npy, AFailedSaveLeavesNothingBehind) {
  const Array array({1}, std::vector<float>{1});
  folder().write("taken/file", "");
  EXPECT_EQ(folder().hide_path(error_of([&] { save_npy(folder().path() / "taken", array); })),
            "io_error: cannot write \"DIR/taken\": Is a directory");
  EXPECT_EQ(folder().hide_path(error_of([&] { save_npy(folder().path() / "no/a.npy", array); })),
            "io_error: cannot write \"DIR/no/a.npy\": No such file or directory");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder().path()), {}), 1);
}

TEST_F(Npy, ASavedFileKeepsItsPermissionsAndTextFollowsALink) {
  namespace fs = std::filesystem;
  const fs::path file = folder().write("private", "old");
  const fs::path link = folder().path() / "link";
  fs::permissions(file, fs::perms::owner_all);
  fs::create_symlink("private", link);
  save_text(link, "new");
  save_npy(link, Array({1}, std::vector<float>{1}));
  EXPECT_EQ(contents_of(file), "new");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_all);
  EXPECT_FALSE(fs::is_symlink(link));
}

TEST_F(Npy, AnotherUmaskStandsInForTheProcesss) {
  namespace fs = std::filesystem;
  for (const int mask : {0077, 0002}) {
    const fs::path file = folder().path() / std::to_string(mask);
    save_npy(file, Array({1}, std::vector<float>{1}), {.umask = fs::perms(mask)});
    EXPECT_EQ(fs::status(file).permissions(), fs::perms(0666 & ~mask));
  }
}

TEST_F(Npy, AWriterThatDiesLeavesNothingThatOutlastsTheNextSave) {
  const std::filesystem::path file = folder().write("a.npy", "old");
  const pid_t writer = ::fork();
  if (writer == 0) {
    format::AtomicFile output(file, {});
    output.write(std::vector<std::byte>(100'000));
    std::raise(SIGKILL);
  }
  int status = 0;
  ASSERT_EQ(::waitpid(writer, &status, 0), writer);
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(contents_of(file), "old");
  save_text(file, "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder().path()), {}), 1);
}

TEST_F(Npy, OnlyTheDraftsOfDeadWritersAreRemoved) {
  const auto dead = folder().write(".launcher-1-a.tmp", "part");
  const auto live = folder().write(".launcher-2-b.tmp", "part");
  const auto other = folder().write("notes.tmp", "mine");
  const format::OpenFile writer(std::fopen(live.c_str(), "a"));
  ASSERT_NE(writer, nullptr);
  ASSERT_EQ(::flock(fileno(writer.get()), LOCK_EX), 0);
  format::remove_dead_drafts(folder().path());
  EXPECT_FALSE(exists(dead));
  EXPECT_TRUE(exists(live));
  EXPECT_TRUE(exists(other));
}

}  // namespace
}  // namespace launcher::testing
