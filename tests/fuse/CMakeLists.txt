launcher_test(fuse_test cache_test.cpp pass_test.cpp values_test.cpp)
