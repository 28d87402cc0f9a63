# Finds oneDNN and defines the target lockstep::onednn. oneDNN's own CMake package is not used,
# because Debian's stops the configuration when OpenCL's headers are missing.

find_library(LOCKSTEP_ONEDNN_LIBRARY dnnl PATHS ${LOCKSTEP_ONEDNN_HINT})
set(_lockstep_onednn_needs LOCKSTEP_ONEDNN_LIBRARY)
if(NOT DEFINED LOCKSTEP_ONEDNN_HINT) # Users of an installed Lockstep need no header.
  find_path(LOCKSTEP_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  list(APPEND _lockstep_onednn_needs LOCKSTEP_ONEDNN_INCLUDE_DIR)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepOneDNN REQUIRED_VARS ${_lockstep_onednn_needs})

if(LockstepOneDNN_FOUND AND NOT TARGET lockstep::onednn)
  add_library(lockstep::onednn UNKNOWN IMPORTED GLOBAL)
  set_target_properties(lockstep::onednn PROPERTIES IMPORTED_LOCATION ${LOCKSTEP_ONEDNN_LIBRARY})
endif()
