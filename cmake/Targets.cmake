# The warnings, definitions and sanitizer flags of every target of ours.
function(launcher_flags target)
  target_compile_definitions(${target} PRIVATE LAUNCHER_HAS_CUDA=$<BOOL:${LAUNCHER_HAS_CUDA}>)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers>
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall>)
  # GCC 12 raises these inside the standard library's own inlined code.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict -Wno-maybe-uninitialized>)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${LAUNCHER_WERROR})
  if(LAUNCHER_SANITIZE STREQUAL "thread")
    target_compile_definitions(${target} PRIVATE LAUNCHER_TSAN)
    target_compile_options(${target} PRIVATE
      -fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/cmake/tsan-ignore.txt)
  endif()
  if(LAUNCHER_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${LAUNCHER_SANITIZE}
                                             -fno-sanitize-recover=undefined)
    # Clang 14 cannot compile a coroutine with this check.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
    target_link_options(${target} PRIVATE -fsanitize=${LAUNCHER_SANITIZE})
    launcher_reuse_header(${target} launcher_precompiled)
  endif()
endfunction()

function(launcher_reuse_header target source)
  if(NOT LAUNCHER_SANITIZE OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    return()
  endif()
  # Clang refuses a header that was compiled with other such flags.
  target_compile_options(${target} PRIVATE -fPIC -pthread)
  if(NOT target MATCHES "^launcher_precompiled")
    set_target_properties(${target} PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM ${source})
    add_dependencies(${target} ${source})
  endif()
endfunction()

# Optimising test bodies costs more build time than it saves.
function(launcher_test_flags target)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  launcher_reuse_header(${target} launcher_precompiled_tests)
endfunction()

# cmake/precompiled.hpp, for the targets above to reuse.
function(launcher_precompile name)
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.hpp)
  target_link_libraries(${name} PRIVATE fmt::fmt)
  launcher_flags(${name})
endfunction()

# One layer of liblauncher: the object library launcher_<name>.
function(launcher_layer name)
  add_library(launcher_${name} OBJECT ${ARGN})
  target_include_directories(launcher_${name} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  target_link_libraries(launcher_${name} PRIVATE fmt::fmt Threads::Threads)
  target_compile_options(launcher_${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
  launcher_flags(launcher_${name})
  target_link_libraries(launcher PRIVATE launcher_${name})
endfunction()

# A program that uses the public API.
function(launcher_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE launcher::launcher)
  launcher_flags(${name})
endfunction()

# A GoogleTest program. It may include the library's inner headers and tests/support.
function(launcher_test name)
  launcher_program(${name} ${ARGN})
  target_include_directories(${name} PRIVATE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main fmt::fmt)
  launcher_test_flags(${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  launcher_test_settings(${name})
endfunction()

# For every test that runs the library.
function(launcher_test_settings name)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  if(LAUNCHER_SANITIZE STREQUAL "thread")
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
      TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/cmake/tsan-suppressions.txt)
  endif()
endfunction()
