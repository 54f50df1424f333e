cmake_minimum_required(VERSION 4.4)
project(stoker VERSION 0.1.0 LANGUAGES C)

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE STOKER_VERSION="${PROJECT_VERSION}")

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libjpeg)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)
find_path(CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include REQUIRED)

# Headers that NVRTC reads, embedded in the library under their paths below src/.
file(GLOB DEVICE_HEADERS CONFIGURE_DEPENDS src/ops/*.h src/cuda/kernels/*.cuh)
add_custom_command(OUTPUT embedded.c DEPENDS ${DEVICE_HEADERS} cmake/embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFILES=${DEVICE_HEADERS}" -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

file(GLOB_RECURSE LIBRARY_SOURCES CONFIGURE_DEPENDS src/*.c)
list(FILTER LIBRARY_SOURCES EXCLUDE REGEX "/src/cli/")
add_library(core OBJECT ${LIBRARY_SOURCES} embedded.c)
target_include_directories(core PUBLIC include src)
target_include_directories(core SYSTEM PUBLIC ${CUDA_INCLUDE})
target_link_libraries(core PUBLIC Threads::Threads PkgConfig::JPEG PkgConfig::JANSSON m ${CMAKE_DL_LIBS})

add_library(stoker SHARED)
target_link_libraries(stoker PRIVATE core)
target_include_directories(stoker PUBLIC include)

file(GLOB COMMAND_SOURCES CONFIGURE_DEPENDS src/cli/*.c)
if(COMMAND_SOURCES)
  add_executable(command ${COMMAND_SOURCES})
  set_target_properties(command PROPERTIES OUTPUT_NAME stoker BUILD_RPATH_USE_ORIGIN ON)
  target_link_libraries(command PRIVATE stoker PkgConfig::JANSSON PkgConfig::ZIP PkgConfig::JPEG Threads::Threads m)
endif()
