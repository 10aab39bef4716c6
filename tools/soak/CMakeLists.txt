if(NOT LAUNCHER_BUILD_EXAMPLES)
  return()
endif()

launcher_program(launcher-soak main.cpp rig.cpp soak.cpp targets.cpp ../bench/report.cpp)
target_link_libraries(launcher-soak PRIVATE launcher_client fmt::fmt)
add_dependencies(launcher-soak launcherd)
if(LAUNCHER_HAS_CUDA)
  target_sources(launcher-soak PRIVATE bare_kernel.cu)
  target_link_libraries(launcher-soak PRIVATE CUDA::cudart)
endif()

if(LAUNCHER_BUILD_TESTS)
  add_test(NAME soak COMMAND launcher-soak --device cpu --seed 1 --runs 20 --seconds 0.1
                             --kernels 64 --other-tasks 2000 --soak-clients 16 --soak-jobs 4000)
  set_tests_properties(soak PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION Sanitizer ENVIRONMENT
    TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/cmake/tsan-suppressions.txt)
endif()
