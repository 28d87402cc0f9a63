# Finds NCCL as lockstep::nccl: in NCCL_ROOT, the CUDA toolkit, conda, pip's package or the system.

include(${CMAKE_CURRENT_LIST_DIR}/LockstepPipFolders.cmake)
lockstep_pip_folders(_lockstep_pip_nccl nccl)
set(_lockstep_nccl_roots ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/.. $ENV{CONDA_PREFIX}
  ${_lockstep_pip_nccl})

# pip's package has only the versioned name.
find_library(LOCKSTEP_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
  HINTS ${LOCKSTEP_NCCL_HINT} ${_lockstep_nccl_roots} PATH_SUFFIXES lib lib64)
set(_lockstep_nccl_needs LOCKSTEP_NCCL_LIBRARY)
if(NOT DEFINED LOCKSTEP_NCCL_HINT) # An installed Lockstep only links to it.
  find_path(LOCKSTEP_NCCL_INCLUDE_DIR nccl.h HINTS ${_lockstep_nccl_roots} PATH_SUFFIXES include)
  list(APPEND _lockstep_nccl_needs LOCKSTEP_NCCL_INCLUDE_DIR)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepNCCL REQUIRED_VARS ${_lockstep_nccl_needs})

# The header's own folder may also hold the headers of another CUDA version, which must stay unseen.
if(LockstepNCCL_FOUND AND LOCKSTEP_NCCL_INCLUDE_DIR)
  set(LOCKSTEP_NCCL_HEADER_ALONE ${PROJECT_BINARY_DIR}/nccl-header)
  configure_file(${LOCKSTEP_NCCL_INCLUDE_DIR}/nccl.h ${LOCKSTEP_NCCL_HEADER_ALONE}/nccl.h COPYONLY)
endif()

if(LockstepNCCL_FOUND AND NOT TARGET lockstep::nccl)
  add_library(lockstep::nccl UNKNOWN IMPORTED GLOBAL)
  set_target_properties(lockstep::nccl PROPERTIES IMPORTED_LOCATION ${LOCKSTEP_NCCL_LIBRARY})
endif()
