#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace launcher::testing {

using Words = std::vector<std::string>;

/// Polls until `condition` holds. Throws, naming `what`, if it still does not after a minute.
void await(std::string_view what, const std::function<bool()>& condition);

std::string read_file(const std::filesystem::path& file);

/// A private folder, with a path short enough for sockets. It is removed with all it holds.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  [[nodiscard]] std::string path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }
  void write(const std::string& name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

struct ProcessOptions {
  /// NAME=value sets a variable, and NAME alone removes it.
  Words environment;
  std::string input;
  /// Standard error is a terminal.
  bool terminal = false;
};

struct Outcome {
  /// Or 128 and the signal that killed it.
  int status = 0;
  std::string out;
  std::string err;
};

/// A program that runs in `folder`, with its default socket there too. If it is still running when
/// this is destroyed, it is killed.
class Process {
 public:
  Process(const Words& command, const TempFolder& folder, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  void signal(int number);
  bool running();
  Outcome wait();

  /// What it has printed so far.
  [[nodiscard]] std::string out() const { return read_file(streams_ / "out"); }
  std::string err();

 private:
  TempFolder streams_;
  int terminal_ = -1;
  std::string screen_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace launcher::testing
