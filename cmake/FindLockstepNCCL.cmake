# Finds NCCL as lockstep::nccl: in NCCL_ROOT, the CUDA toolkit, conda, pip's package or the system.

execute_process(COMMAND python3 -c "import nvidia.nccl as n; print(list(n.__path__)[0])"
  OUTPUT_VARIABLE _lockstep_pip_nccl OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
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

if(LockstepNCCL_FOUND AND NOT TARGET lockstep::nccl)
  add_library(lockstep::nccl UNKNOWN IMPORTED GLOBAL)
  set_target_properties(lockstep::nccl PROPERTIES IMPORTED_LOCATION ${LOCKSTEP_NCCL_LIBRARY})
endif()
