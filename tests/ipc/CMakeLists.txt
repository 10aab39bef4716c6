# Operations that wait, fail and crash on demand.
add_library(test_operations MODULE test_operations.cpp)
target_link_libraries(test_operations PRIVATE launcher::launcher)
launcher_flags(test_operations)

# Starts the real programs; tests/tools uses it too.
add_library(test_harness STATIC harness.cpp process.cpp)
target_link_libraries(test_harness PUBLIC launcher_client GTest::gmock fmt::fmt)
target_compile_definitions(test_harness PRIVATE LAUNCHER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
launcher_flags(test_harness)
launcher_test_flags(test_harness)
add_dependencies(test_harness launcherd launcherctl test_operations)

launcher_test(ipc_test protocol_test.cpp requests_test.cpp lifecycle_test.cpp service_test.cpp
              files_test.cpp isolation_test.cpp)
target_link_libraries(ipc_test PRIVATE test_harness)
