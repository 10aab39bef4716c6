launcher_test(device_tests captures_test.cpp conformance_test.cpp traps_test.cpp)
target_link_libraries(device_tests PRIVATE launcher_test_work ${CMAKE_DL_LIBS})
