# Both programs' options are parsed in one file, because CLI11 is slow to compile.
add_library(launcher_cli STATIC cli/arguments.cpp cli/engine.cpp)
target_link_libraries(launcher_cli PUBLIC launcher_protocol fmt::fmt PRIVATE CLI11::CLI11)
launcher_flags(launcher_cli)

launcher_program(launcherd launcherd.cpp)
target_link_libraries(launcherd PRIVATE launcher_cli launcher_daemon)

launcher_program(launcherctl launcherctl.cpp
  cli/console.cpp cli/explain.cpp cli/follow.cpp cli/job_printer.cpp cli/local.cpp
  cli/pass_printer.cpp cli/plan_printer.cpp cli/progress_bar.cpp cli/remote.cpp)
target_link_libraries(launcherctl PRIVATE launcher_cli launcher_client launcher_service)

install(FILES launcherd.service DESTINATION share/systemd/user)

add_subdirectory(bench)
add_subdirectory(explain)
add_subdirectory(soak)
