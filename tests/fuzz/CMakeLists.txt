# A program for each fuzz_PARSER.c. Other builds than `make fuzz` only compile the harnesses, so that they keep up.
file(GLOB HARNESSES CONFIGURE_DEPENDS fuzz_*.c)
if(NOT STOKER_SANITIZE STREQUAL fuzz)
  add_library(harnesses OBJECT ${HARNESSES} fuzz.c models.c protobuf.c)
  target_link_libraries(harnesses PRIVATE core)
  return()
endif()

# An archive, so that each program takes from the command only what it calls.
add_library(fuzzed_command STATIC ${COMMAND_SOURCES})
target_include_directories(fuzzed_command SYSTEM PRIVATE "${STB_INCLUDE}")
target_compile_definitions(fuzzed_command PRIVATE STOKER_FONT="${STOKER_FONT}" main=command_main)
get_target_property(libraries command LINK_LIBRARIES)
list(REMOVE_ITEM libraries stoker)
target_link_libraries(fuzzed_command PRIVATE "$<COMPILE_ONLY:core>" ${libraries})

foreach(source IN LISTS HARNESSES)
  cmake_path(GET source STEM name)
  add_executable(${name} "${source}" fuzz.c models.c)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fuzz")
  target_link_libraries(${name} PRIVATE core fuzzed_command)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_onnx PRIVATE protobuf.c)
