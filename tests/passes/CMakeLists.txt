launcher_test(passes_tests fuse_test.cpp fuse_values_test.cpp merge_duplicates_test.cpp
              moves_test.cpp pipeline_test.cpp strided_sums_test.cpp)
target_link_libraries(passes_tests PRIVATE launcher_test_work)
