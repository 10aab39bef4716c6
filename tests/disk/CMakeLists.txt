launcher_test(disk_tests cache_test.cpp)
