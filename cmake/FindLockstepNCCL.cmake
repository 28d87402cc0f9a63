# Finds NCCL and defines the target lockstep::nccl. It searches NCCL_ROOT, the CUDA toolkit, the
# conda environment, pip's package and then the system.

include(${CMAKE_CURRENT_LIST_DIR}/LockstepPipFolders.cmake)
lockstep_pip_folders(_lockstep_pip_nccl nccl)
set(_lockstep_nccl_roots ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/.. $ENV{CONDA_PREFIX}
  ${_lockstep_pip_nccl})

# Search for the versioned file name too, because pip's package has no plain libnccl.so.
find_library(LOCKSTEP_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
  HINTS ${LOCKSTEP_NCCL_HINT} ${_lockstep_nccl_roots} PATH_SUFFIXES lib lib64)
set(_lockstep_nccl_needs LOCKSTEP_NCCL_LIBRARY)
if(NOT DEFINED LOCKSTEP_NCCL_HINT) # Users of an installed Lockstep need no header.
  find_path(LOCKSTEP_NCCL_INCLUDE_DIR nccl.h HINTS ${_lockstep_nccl_roots} PATH_SUFFIXES include)
  list(APPEND _lockstep_nccl_needs LOCKSTEP_NCCL_INCLUDE_DIR)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepNCCL REQUIRED_VARS ${_lockstep_nccl_needs})

# Copy nccl.h into a folder of its own. Its original folder may also hold the headers of another
# CUDA version, which must stay off the include path.
if(LockstepNCCL_FOUND AND LOCKSTEP_NCCL_INCLUDE_DIR)
  set(LOCKSTEP_NCCL_HEADER_ALONE ${PROJECT_BINARY_DIR}/nccl-header)
  configure_file(${LOCKSTEP_NCCL_INCLUDE_DIR}/nccl.h ${LOCKSTEP_NCCL_HEADER_ALONE}/nccl.h COPYONLY)
endif()

if(LockstepNCCL_FOUND AND NOT TARGET lockstep::nccl)
  add_library(lockstep::nccl UNKNOWN IMPORTED GLOBAL)
  set_target_properties(lockstep::nccl PROPERTIES IMPORTED_LOCATION ${LOCKSTEP_NCCL_LIBRARY})
endif()
