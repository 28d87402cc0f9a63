# Adds the GPU backend to the library, or its stubs in a build without CUDA.

file(GLOB LOCKSTEP_CUDA_KERNELS CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} core/cuda/*.cu)
file(GLOB LOCKSTEP_CUDA_SOURCES CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} core/cuda/*.cpp)
list(REMOVE_ITEM LOCKSTEP_CUDA_SOURCES core/cuda/no_cuda.cpp)
set(LOCKSTEP_NCCL_SOURCES
  distributed/backends/nccl/communicator.cpp
  distributed/backends/nccl/nccl_thread.cpp
  distributed/backends/nccl/nccl_transport.cpp)

# Adds the host code of core/cuda/ to `target`: with cuDNN if that was found, and else with its stub.
# The target will load cuDNN from `cudnn_path`.
function(lockstep_add_cuda_host_code target cudnn_path)
  set(sources ${LOCKSTEP_CUDA_SOURCES})
  if(LockstepCuDNN_FOUND)
    list(REMOVE_ITEM sources core/cuda/no_cudnn.cpp)
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${LOCKSTEP_CUDNN_INCLUDE_DIR}>")
    target_compile_definitions(${target} PRIVATE LOCKSTEP_CUDNN_PATH="${cudnn_path}")
  else()
    list(FILTER sources EXCLUDE REGEX "/(convolution|cudnn.*)\\.cpp$")
  endif()
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  lockstep_add_source_group(${target} cuda ${sources})
endfunction()

set(LOCKSTEP_HAS_NCCL OFF)
if(NOT LOCKSTEP_USE_CUDA)
  lockstep_add_source_group(lockstep stubs core/cuda/no_cuda.cpp distributed/backends/nccl/no_nccl.cpp)
  return()
endif()

# The default is not "native". On a machine without a GPU, nvcc would then build for its oldest
# architecture, with only a warning.
set(CMAKE_CUDA_ARCHITECTURES "80;90" CACHE STRING "The GPUs to build for")
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
find_package(LockstepCuBLAS REQUIRED)
find_package(LockstepCuDNN)
if(NOT LockstepCuDNN_FOUND)
  message(STATUS "Building without cuDNN: convolutions will be slower. Set CUDNN_ROOT to find it.")
endif()

target_sources(lockstep PRIVATE ${LOCKSTEP_CUDA_KERNELS})
lockstep_add_cuda_host_code(lockstep "${LOCKSTEP_CUDNN_LIBRARY}")
# The CUDA runtime is linked statically, and cuBLAS and cuDNN are loaded on first use. So a program
# also starts on a machine without a driver.
set_target_properties(lockstep PROPERTIES CUDA_RUNTIME_LIBRARY None
  CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
target_link_libraries(lockstep PRIVATE CUDA::cudart_static)
# cuBLAS's folder is searched last. If it is pip's, its other headers must not hide the toolkit's.
target_compile_options(lockstep PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${LOCKSTEP_CUBLAS_INCLUDE_DIR}>")
target_compile_definitions(lockstep PRIVATE LOCKSTEP_CUBLAS_PATH="${LOCKSTEP_CUBLAS_LIBRARY}")
# Pass -std directly, because CMake supports C++20 for nvcc only from version 3.25.2.
set(nvcc_flags -std=c++20 -Xptxas=--warn-on-spills
  $<$<BOOL:${LOCKSTEP_WARNINGS_AS_ERRORS}>:--Werror=all-warnings>)
target_compile_options(lockstep PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

find_package(LockstepNCCL)
if(LockstepNCCL_FOUND)
  set(LOCKSTEP_HAS_NCCL ON)
  lockstep_add_source_group(lockstep cuda ${LOCKSTEP_NCCL_SOURCES})
  target_link_libraries(lockstep PRIVATE lockstep::nccl)
  target_include_directories(lockstep SYSTEM PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:${LOCKSTEP_NCCL_HEADER_ALONE}>)
else()
  message(WARNING "Building without NCCL: only one GPU can be used. Set NCCL_ROOT to find it.")
  target_sources(lockstep PRIVATE distributed/backends/nccl/no_nccl.cpp)
endif()
