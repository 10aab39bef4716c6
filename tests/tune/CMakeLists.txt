launcher_test(tune_tests store_test.cpp tuner_test.cpp)
