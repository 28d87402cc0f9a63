# Finds cuBLAS in the CUDA toolkit, or else in pip's package for that version of CUDA. Lockstep
# loads the library when it first needs it, so there is no target to link to.

include(${CMAKE_CURRENT_LIST_DIR}/LockstepPipFolders.cmake)
lockstep_pip_folders(_lockstep_pip_cublas cu${CUDAToolkit_VERSION_MAJOR} cublas)

find_path(LOCKSTEP_CUBLAS_INCLUDE_DIR cublas_v2.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${_lockstep_pip_cublas} PATH_SUFFIXES include)
# Search for the versioned file name, because pip's package has no plain libcublas.so.
find_library(LOCKSTEP_CUBLAS_LIBRARY NAMES libcublas.so.${CUDAToolkit_VERSION_MAJOR}
  HINTS ${LOCKSTEP_CUBLAS_INCLUDE_DIR}/.. ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepCuBLAS
  REQUIRED_VARS LOCKSTEP_CUBLAS_LIBRARY LOCKSTEP_CUBLAS_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Install cuBLAS with the CUDA toolkit, or pip's nvidia-cublas package.")
