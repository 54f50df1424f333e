# Finds the parts of CUDA 13 that Stoker needs: in an installed toolkit, or else in NVIDIA's wheels, which it downloads
# once into .deps/cuda. Nothing is linked, so the target `cuda_headers` carries only include folders and the folders
# that the library tries with dlopen.
set(STOKER_CUDA_WHEELS "${PROJECT_SOURCE_DIR}/.deps/cuda" CACHE PATH "Where NVIDIA's wheels are unpacked")
option(STOKER_CUDA_TOOLKIT "Prefer an installed CUDA toolkit to NVIDIA's wheels" ON)

function(install_wheels)
  list(JOIN ARGN " " names)
  message(NOTICE "Downloading ${names}")
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  # pip will not add to a folder that holds another wheel's `nvidia/`, so each download is merged in afterwards.
  set(fresh "${STOKER_CUDA_WHEELS}.new")
  file(REMOVE_RECURSE "${fresh}")
  execute_process(COMMAND "${Python3_EXECUTABLE}" -m pip install --quiet --no-deps --target "${fresh}" ${ARGN}
                  ENVIRONMENT PIP_ROOT_USER_ACTION=ignore RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Could not download ${names}. Go online, or set CUDA_HOME to a CUDA 13 toolkit with nvJPEG.")
  endif()
  file(COPY "${fresh}/nvidia/cu13/" DESTINATION "${STOKER_CUDA_WHEELS}")
  file(REMOVE_RECURSE "${fresh}")
endfunction()

# Sets NAME_INCLUDE and NAME_DIR to the folders of `header` and `library`. The other arguments are the wheels that
# bring them. The library's soname is what rules out a toolkit of another major version.
function(find_cuda_part name header library)
  set(root "${STOKER_CUDA_WHEELS}")
  set(folder "${root}/lib")
  if(STOKER_CUDA_TOOLKIT)
    # The last match wins.
    foreach(toolkit /usr/local/cuda $ENV{CUDA_HOME})
      foreach(lib lib lib64)
        if(EXISTS "${toolkit}/include/${header}" AND EXISTS "${toolkit}/${lib}/${library}")
          set(root "${toolkit}")
          set(folder "${toolkit}/${lib}")
        endif()
      endforeach()
    endforeach()
  endif()
  if(NOT EXISTS "${folder}/${library}")
    install_wheels(${ARGN})
  endif()
  message(STATUS "Found ${folder}/${library}")
  set(${name}_INCLUDE "${root}/include" PARENT_SCOPE)
  set(${name}_DIR "${folder}" PARENT_SCOPE)
endfunction()

if(SKBUILD)
  # pip has put the headers in the build's environment, and will install the libraries beside the package. That
  # environment is temporary, so its folder must not be one that the library tries.
  find_path(NVRTC_INCLUDE nvjpeg.h PATH_SUFFIXES nvidia/cu13/include REQUIRED)
  set(NVJPEG_INCLUDE "${NVRTC_INCLUDE}")
  set(NVRTC_DIR /usr/local/cuda/lib64)
  set(NVJPEG_DIR /usr/local/cuda/lib64)
else()
  # The 13.0 series, because driver 580 is the oldest that Stoker supports. cuda.h comes with the runtime's wheel,
  # and nvjpeg.h includes headers from that one and from crt. pyproject.toml names the same versions.
  find_cuda_part(NVRTC cuda.h libnvrtc.so.13
                 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88)
  find_cuda_part(NVJPEG nvjpeg.h libnvjpeg.so.13 nvidia-nvjpeg==13.0.4.44)
endif()

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE "${NVRTC_INCLUDE}" "${NVJPEG_INCLUDE}")
target_compile_definitions(cuda_headers INTERFACE STOKER_NVRTC_DIR="${NVRTC_DIR}" STOKER_NVJPEG_DIR="${NVJPEG_DIR}")
