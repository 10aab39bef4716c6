launcher_test(graph_tests graph_test.cpp)
