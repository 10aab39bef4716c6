launcher_test(graph_tests graph_test.cpp meaning_test.cpp)
