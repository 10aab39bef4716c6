launcher_test(codegen_tests host_run_test.cpp)
set_source_files_properties(host_run_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "LAUNCHER_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";LAUNCHER_SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\"")
