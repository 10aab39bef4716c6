# Every build compiles it, so that it stays true to the readers. Only the fuzz preset can link it.
add_library(fuzz_readers OBJECT readers.cpp)
target_link_libraries(fuzz_readers PUBLIC launcher_protocol)
launcher_flags(fuzz_readers)
if(LAUNCHER_SANITIZE MATCHES fuzzer)
  launcher_program(launcher-fuzz)
  target_link_libraries(launcher-fuzz PRIVATE fuzz_readers)
  target_link_options(launcher-fuzz PRIVATE -fsanitize=fuzzer)
endif()
