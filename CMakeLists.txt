cmake_minimum_required(VERSION 4.4)
project(stoker VERSION 0.1.0 DESCRIPTION "An ONNX inference runtime for NVIDIA GPUs" LANGUAGES C)

if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_LESS 13)
  message(FATAL_ERROR "Stoker is written in C23 and needs GCC 13 or newer, but ${CMAKE_C_COMPILER} is GCC "
                      "${CMAKE_C_COMPILER_VERSION}. Name another with CC=gcc-16, after `make clean`.")
endif()

option(STOKER_TESTS "Build the C tests and the GPU emulator" ON)
option(STOKER_PYTHON "Build the Python package" ON)
set(STOKER_SANITIZE OFF CACHE STRING "ON for AddressSanitizer and UBSan, fuzz to add libFuzzer, thread for TSan")

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# With no build type the code is optimised and keeps its asserts, which CMake's own types would turn off.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2 -g)
endif()
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE STOKER_VERSION="${PROJECT_VERSION}")
if(STOKER_SANITIZE)
  set(SANITIZERS -fsanitize=$<IF:$<STREQUAL:${STOKER_SANITIZE},thread>,thread,address$<COMMA>undefined>
                 -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options(${SANITIZERS})
  add_link_options(${SANITIZERS})
endif()
if(STOKER_SANITIZE STREQUAL fuzz)
  add_compile_options(-fsanitize=fuzzer-no-link)
elseif(STOKER_SANITIZE STREQUAL thread)
  add_compile_options(-O1) # which builds in half the time
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libjpeg)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET libpng)
pkg_check_modules(WEBP REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(SERVER REQUIRED IMPORTED_TARGET libmicrohttpd libnghttp2 gnutls zlib)
pkg_check_modules(XXHASH REQUIRED libxxhash) # only its header is used
include(cmake/cuda.cmake)

# Headers that NVRTC reads, embedded in the library under their paths below src/.
file(GLOB DEVICE_HEADERS CONFIGURE_DEPENDS src/ops/*.h src/cuda/kernels/*.cuh)
add_custom_command(OUTPUT embedded.c DEPENDS ${DEVICE_HEADERS} cmake/embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFILES=${DEVICE_HEADERS}" -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

# The library's objects. The C tests link them directly, to reach what the shared library hides.
file(GLOB_RECURSE LIBRARY_SOURCES CONFIGURE_DEPENDS src/*.c)
file(GLOB COMMAND_SOURCES CONFIGURE_DEPENDS src/cli/*.c src/serve/*.c)
list(REMOVE_ITEM LIBRARY_SOURCES ${COMMAND_SOURCES} "")
add_library(core OBJECT ${LIBRARY_SOURCES} embedded.c)
target_include_directories(core PUBLIC include src)
target_include_directories(core SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})
target_link_libraries(core PUBLIC cuda_headers Threads::Threads PkgConfig::JPEG PkgConfig::PNG PkgConfig::WEBP
                      PkgConfig::JANSSON m ${CMAKE_DL_LIBS})

# The CPU executor's loops vectorise only if mathematics may ignore errno and traps. Neither flag changes a result.
file(GLOB CPU_SOURCES CONFIGURE_DEPENDS src/cpu/*.c)
set_source_files_properties(${CPU_SOURCES} PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-math-errno;-fno-trapping-math")

add_library(stoker SHARED)
target_link_libraries(stoker PRIVATE core)
target_sources(stoker PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/stoker.h)
target_link_options(stoker PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
set_target_properties(stoker PROPERTIES LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map"
                      SOVERSION ${PROJECT_VERSION_MAJOR})

# All of the command but its entry, as an archive that the fuzzers link too. It reaches the library through the public
# header, and has its own copy of two files that keep no state.
list(FILTER COMMAND_SOURCES EXCLUDE REGEX "/cli/main\\.c$")
add_library(commands STATIC ${COMMAND_SOURCES} src/base/numbers.c src/onnx/wire.c)
# For the labels of --draw. Only stb's header is used, and the font is built in, as the server's page is.
find_path(STB_INCLUDE stb_truetype.h PATH_SUFFIXES stb REQUIRED)
find_file(STOKER_FONT DejaVuSans.ttf PATHS /usr/share/fonts/truetype/dejavu REQUIRED)
set_source_files_properties(src/cli/draw.c PROPERTIES COMPILE_DEFINITIONS STOKER_FONT="${STOKER_FONT}")
file(GLOB PAGE_FILES CONFIGURE_DEPENDS src/serve/page/*)
set_source_files_properties(src/serve/page.c PROPERTIES OBJECT_DEPENDS "${PAGE_FILES}"
                            COMPILE_DEFINITIONS STOKER_PAGE="${PROJECT_SOURCE_DIR}/src/serve/page")
target_include_directories(commands PUBLIC include src)
target_include_directories(commands SYSTEM PRIVATE "${STB_INCLUDE}" ${XXHASH_INCLUDE_DIRS})
target_link_libraries(commands PUBLIC PkgConfig::JANSSON PkgConfig::ZIP PkgConfig::JPEG PkgConfig::SERVER
                      Threads::Threads m)
add_executable(command src/cli/main.c)
set_target_properties(command PROPERTIES OUTPUT_NAME stoker)
target_link_libraries(command PRIVATE commands stoker)

include(cmake/tensorrt.cmake)
if(STOKER_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(STOKER_TESTS)
  enable_testing()
  pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
  file(GLOB UNIT_TESTS CONFIGURE_DEPENDS tests/unit/test_*.c)
  foreach(source IN LISTS UNIT_TESTS)
    cmake_path(GET source STEM name)
    add_executable(${name} "${source}")
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY unit)
    target_link_libraries(${name} PRIVATE core PkgConfig::CMOCKA)
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
  add_executable(operator_table tests/programs/operator_table.c)
  set_target_properties(operator_table PROPERTIES RUNTIME_OUTPUT_DIRECTORY programs)
  target_link_libraries(operator_table PRIVATE core)
  # Programs on the public header alone, which pytest runs.
  foreach(source bench/decoding.c bench/first_result.c bench/one_picture.c bench/overhead.c
                 examples/match_photos.c examples/run_model.c tests/programs/allocations.c tests/programs/failures.c
                 tests/programs/threads.c)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY programs)
    target_link_libraries(${name} PRIVATE stoker cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  endforeach()
  foreach(source examples/yolo_plugin.c tests/programs/odd_plugin.c)
    cmake_path(GET source STEM name)
    add_library(${name} MODULE ${source})
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY programs PREFIX "")
    target_include_directories(${name} PRIVATE include)
    target_link_libraries(${name} PRIVATE cuda_headers m ${CMAKE_DL_LIBS})
  endforeach()
  add_library(opaque_module MODULE tests/programs/opaque_module.c)
  set_target_properties(opaque_module PROPERTIES LIBRARY_OUTPUT_DIRECTORY programs PREFIX "")
  target_include_directories(opaque_module PRIVATE src)
  target_link_libraries(opaque_module PRIVATE stoker cuda_headers ${CMAKE_DL_LIBS})
  file(GLOB EMULATOR CONFIGURE_DEPENDS tests/emulator/CMakeLists.txt)
  if(EMULATOR)
    add_subdirectory(tests/emulator)
  endif()
  add_subdirectory(tests/fuzz)
endif()
