launcher_test(plan_tests plan_test.cpp)
