# The optional TensorRT module, which the library opens from its own folder. Only TensorRT's headers are needed here.
find_path(STOKER_TENSORRT_INCLUDE NvInfer.h HINTS ${TensorRT_ROOT} ENV TensorRT_ROOT PATH_SUFFIXES include
          DOC "The folder of TensorRT's headers; OFF leaves the module out")
if(NOT EXISTS "${STOKER_TENSORRT_INCLUDE}/NvOnnxParser.h")
  message(NOTICE "TensorRT's headers were not found, so its optional module is left out; see docs/tensorrt.md")
  return()
endif()
enable_language(CXX)

add_library(tensorrt MODULE src/tensorrt/module.cpp)
target_compile_features(tensorrt PRIVATE cxx_std_23)
target_include_directories(tensorrt PRIVATE include src)
target_include_directories(tensorrt SYSTEM PRIVATE "${STOKER_TENSORRT_INCLUDE}")
target_link_libraries(tensorrt PRIVATE cuda_headers ${CMAKE_DL_LIBS})
target_link_options(tensorrt PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
# dlopen() searches the module's own run path: NVIDIA's wheel in the same site-packages, and an unpacked archive's lib.
cmake_path(SET libraries NORMALIZE "${STOKER_TENSORRT_INCLUDE}/../lib")
if(SKBUILD)
  list(PREPEND libraries "$ORIGIN/../../tensorrt_libs")
endif()
set_target_properties(tensorrt PROPERTIES OUTPUT_NAME stoker-tensorrt CXX_VISIBILITY_PRESET hidden CXX_SCAN_FOR_MODULES OFF
                      INSTALL_RPATH "${libraries}" BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(command tensorrt)

include(GNUInstallDirs)
install(TARGETS tensorrt DESTINATION $<IF:$<BOOL:${SKBUILD}>,stoker/lib,${CMAKE_INSTALL_LIBDIR}>)
