#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "disk/cache.hpp"
#include "ops/files.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;

class DiskCache : public ::testing::Test {
 protected:
  [[nodiscard]] fs::path only_file() const { return fs::directory_iterator(path)->path(); }
  [[nodiscard]] std::ptrdiff_t file_count() const {
    return std::distance(fs::directory_iterator(path), fs::directory_iterator());
  }

  TemporaryFolder folder;
  fs::path path = folder.path() / "new/cache";
  disk::Cache cache{path, "test"};
};

TEST_F(DiskCache, MissesAFileThatIsCutOrChangedAnywhere) {
  cache.store("key", "value");
  ASSERT_EQ(cache.find("key"), "value");
  const fs::path file = only_file();
  const std::string whole = contents_of(file);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    ++changed[i];
    for (const std::string& bytes : {whole.substr(0, i), changed}) {
      folder.write(file, bytes);
      EXPECT_EQ(cache.find("key"), std::nullopt) << bytes;
    }
  }
}

TEST_F(DiskCache, MissesAnotherKeysFile) {
  cache.store("one", "1");
  const std::string foreign = contents_of(only_file());
  fs::remove(only_file());
  cache.store("two", "2");
  folder.write(only_file(), foreign);
  EXPECT_EQ(cache.find("two"), std::nullopt);
}

TEST_F(DiskCache, KeepsKindsApart) {
  cache.store("key", "value");
  EXPECT_EQ(disk::Cache(path, "other").find("key"), std::nullopt);
}

TEST_F(DiskCache, MissesAPipeInTheFilesPlace) {
  cache.store("key", "value");
  const fs::path file = only_file();
  fs::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), S_IRWXU), 0);
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST_F(DiskCache, IgnoresAFolderThatItCannotUseOrTrust) {
  cache.store("key", "value");
  fs::permissions(path, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  for (const fs::path& useless : {fs::path(), folder.write("file", ""), folder.path() / "file/x"}) {
    disk::Cache(useless, "test").store("key", "value");
    EXPECT_EQ(disk::Cache(useless, "test").find("key"), std::nullopt);
  }
}

// Whether it found one writer's whole value after each of its own stores.
bool stores_and_finds(const disk::Cache& cache, char letter) {
  const auto value_of = [](char writer) { return std::string(std::size_t{1000} * writer, writer); };
  for (int i = 0; i < 100; ++i) {
    cache.store("key", value_of(letter));
    const std::optional<std::string> found = cache.find("key");
    if (found != value_of('a') && found != value_of('b')) return false;
  }
  return true;
}

TEST_F(DiskCache, ShowsTwoProcessesAtOnceOnlyWholeValues) {
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) _exit(stores_and_finds(cache, 'a') ? 0 : 1);
  EXPECT_TRUE(stores_and_finds(cache, 'b'));
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(DiskCache, DropsItsOldestFilesAndNoOthers) {
  cache.store("old", "value");
  const fs::path old = only_file();
  for (std::size_t i = 1; i < disk::Cache::kMaxFiles; ++i) {
    folder.write(old.string() + std::to_string(i), "");
  }
  const fs::path notes = folder.write(path / "notes.txt", "");
  for (const fs::path& file : {old, notes}) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }
  cache.store("new", "value");
  EXPECT_EQ(cache.find("old"), std::nullopt);
  EXPECT_EQ(cache.find("new"), "value");
  EXPECT_TRUE(exists(notes));
  EXPECT_EQ(file_count(), disk::Cache::kMaxFiles + 1);
}

TEST_F(DiskCache, DropsItsOldestFilesPastItsBytes) {
  cache.store("kept", "value");
  const fs::path kept = only_file();
  const auto aged = [&](int hours) {
    const fs::path file = folder.write(kept.string() + std::to_string(hours), "");
    fs::resize_file(file, disk::Cache::kMaxBytes / 2);
    fs::last_write_time(file, fs::last_write_time(kept) - std::chrono::hours(hours));
    return file;
  };
  const fs::path older = aged(1);
  const fs::path oldest = aged(2);
  cache.store("new", "value");
  EXPECT_FALSE(exists(oldest));
  EXPECT_TRUE(exists(older));
  EXPECT_EQ(cache.find("kept"), "value");
  EXPECT_EQ(cache.find("new"), "value");
}

}  // namespace
}  // namespace launcher::testing
