launcher_test(explain_test output_test.cpp runs_test.cpp verdict_test.cpp)
target_compile_definitions(explain_test PRIVATE RECORDED_DIR="${CMAKE_CURRENT_SOURCE_DIR}/recorded")

if(TARGET launcher-explain-check)
  add_test(NAME explain_check
           COMMAND launcher-explain-check cpu verdicts ${CMAKE_CURRENT_BINARY_DIR}/verdicts)
endif()
