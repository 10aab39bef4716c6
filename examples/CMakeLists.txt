if(NOT LAUNCHER_BUILD_EXAMPLES)
  return()
endif()

# Each example checks or prints its result, and is run as a test.
function(launcher_example name source expected)
  launcher_program(${name} ${source})
  if(LAUNCHER_BUILD_TESTS)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION ${expected}
                                            SKIP_REGULAR_EXPRESSION "no GPU can be used")
  endif()
endfunction()

launcher_example(example-first first.cpp "y\\[0\\] = 6\\.108")
if(LAUNCHER_HAS_CUDA)
  launcher_example(example-lambdas lambdas.cu "left = 100, right = 200")
endif()

# It needs a daemon, so tests/install runs it.
launcher_program(example-client client.cpp)
target_link_libraries(example-client PRIVATE launcher::client)

add_library(launcher_cumsum MODULE plugin/cumsum.cpp)
target_link_libraries(launcher_cumsum PRIVATE launcher::launcher)
launcher_flags(launcher_cumsum)
if(LAUNCHER_HAS_CUDA)
  target_sources(launcher_cumsum PRIVATE plugin/cumsum_cuda.cu)
endif()
