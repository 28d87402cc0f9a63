# Finds cuDNN 9. It searches CUDNN_ROOT, the CUDA toolkit, the conda environment, pip's package and
# then the system. Lockstep loads the library when it first needs it, so there is no target to link
# to.

include(${CMAKE_CURRENT_LIST_DIR}/LockstepPipFolders.cmake)
lockstep_pip_folders(_lockstep_pip_cudnn cudnn)

# Older versions of cuDNN have no header of this name.
find_path(LOCKSTEP_CUDNN_INCLUDE_DIR cudnn_graph.h
  HINTS ${CUDNN_ROOT} $ENV{CUDNN_ROOT} ${CUDAToolkit_INCLUDE_DIRS} $ENV{CONDA_PREFIX}
    ${_lockstep_pip_cudnn}
  PATH_SUFFIXES include)
# Search for the versioned file name, because pip's package has no plain libcudnn.so.
find_library(LOCKSTEP_CUDNN_LIBRARY NAMES libcudnn.so.9
  HINTS ${LOCKSTEP_CUDNN_INCLUDE_DIR}/.. ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepCuDNN
  REQUIRED_VARS LOCKSTEP_CUDNN_LIBRARY LOCKSTEP_CUDNN_INCLUDE_DIR)
