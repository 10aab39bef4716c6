launcher_test(format_test dag_test.cpp npy_test.cpp)
target_compile_definitions(format_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

find_package(Python3 3.9 COMPONENTS Interpreter)
if(Python3_FOUND AND TARGET launcherctl)
  foreach(workload IN ITEMS towers lstm pipeline)
    add_test(NAME workload_${workload}
      COMMAND sh -c "\"$0\" \"$1\" ${workload} --small | \"$2\" run - --device cpu --repeat 3"
              ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/examples/workloads/generate.py
              $<TARGET_FILE:launcherctl>)
    launcher_test_settings(workload_${workload})
  endforeach()
endif()
