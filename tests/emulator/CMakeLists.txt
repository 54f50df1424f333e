# Stand-ins for NVIDIA's libraries that run kernels on the host. docs/testing.md says what they can and cannot show.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(STATUS "The GPU emulator needs x86-64, and is left out")
  return()
endif()
enable_language(CXX) # for the compiler's path

# The sanitizers cannot follow a switch of fibers. They still see what the stand-ins allocate and copy.
function(add_stand_in name version)
  add_library(emulator_${name} SHARED ${ARGN})
  set_target_properties(emulator_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/emulator")
  target_compile_options(emulator_${name} PRIVATE -fno-sanitize=all)
  target_link_libraries(emulator_${name} PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

# The emulated card's name carries a hash of the headers, so that a change to one misses the kernel cache.
file(GLOB headers CONFIGURE_DEPENDS device/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(hash "")
foreach(header IN LISTS headers)
  file(SHA1 "${header}" part)
  string(SHA1 hash "${hash}${part}")
endforeach()
string(SUBSTRING ${hash} 0 8 hash)

add_stand_in(cuda 1 block.c context.c graph.c memory.c module.c)
target_compile_definitions(emulator_cuda PRIVATE DEVICE_HEADERS_HASH="${hash}")

file(GLOB builtins "${NVRTC_DIR}/libnvrtc-builtins.so.13.*")
list(GET builtins 0 builtins)
add_stand_in(nvrtc 13 nvrtc.c)
target_link_libraries(emulator_nvrtc PRIVATE emulator_cuda)
target_compile_definitions(emulator_nvrtc PRIVATE
  REAL_NVRTC="${NVRTC_DIR}/libnvrtc.so.13" REAL_NVRTC_BUILTINS="${builtins}" HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  DEVICE_HEADERS="${CMAKE_CURRENT_SOURCE_DIR}/device" STAND_IN_DRIVER="$<TARGET_FILE:emulator_cuda>")

add_stand_in(nvjpeg 13 nvjpeg.c)
target_link_libraries(emulator_nvjpeg PRIVATE emulator_cuda PkgConfig::JPEG)
