launcher_test(tools_test autostart_test.cpp launcherctl_test.cpp run_test.cpp)
target_link_libraries(tools_test PRIVATE test_harness)
