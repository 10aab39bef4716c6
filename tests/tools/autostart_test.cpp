// When launcherctl starts a daemon by itself.
#include <gmock/gmock.h>

#include <list>

#include "tests/ipc/harness.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

TEST(Autostart, OnlySubmitOnTheDefaultSocketStartsADaemon) {
  const TempFolder folder;
  folder.write("dag.json", small_dag());
  EXPECT_EQ(launcherctl(folder, {"submit", "dag.json", "--socket", "named"}).status, 3);
  EXPECT_EQ(launcherctl(folder, {"submit", "dag.json"}, {{"LAUNCHER_SOCKET=named"}}).status, 3);
  EXPECT_EQ(launcherctl(folder, {"stop"}).status, 3);
  const Outcome status = launcherctl(folder, {"status"});
  EXPECT_EQ(status.status, 3);
  EXPECT_THAT(status.err, HasSubstr("no daemon is listening on " + folder / "launcher/"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Autostart, RacingClientsShareOnePrivateDaemon) {
  const TempFolder folder;
  const ProcessOptions options{.environment = {"CUDA_VISIBLE_DEVICES="}, .input = small_dag()};
  std::list<Process> clients;
  for (int i = 0; i < 6; ++i) {
    clients.emplace_back(Words{program("launcherctl"), "submit", "-"}, folder, options);
  }
  int starters = 0;
  for (Process& client : clients) {
    const Outcome outcome = client.wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    if (outcome.err.starts_with("note: started launcherd")) ++starters;
  }
  EXPECT_EQ(starters, 1);
  EXPECT_EQ(fs::status(folder / "launcher").permissions(), fs::perms::owner_all);
  EXPECT_THAT(launcherctl(folder, {"status"}).out, HasSubstr("6 done"));
  EXPECT_EQ(launcherctl(folder, {"stop"}).status, 0);
}

}  // namespace
}  // namespace launcher::testing
