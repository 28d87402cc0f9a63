# Finds libzip and defines the target lockstep::zip. libzip's own CMake package is not used, because
# Debian's stops the configuration unless libzip's command-line tools are installed too.

find_library(LOCKSTEP_zip_LIBRARY zip HINTS ${LOCKSTEP_ZIP_HINT})

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepZip REQUIRED_VARS LOCKSTEP_zip_LIBRARY
  REASON_FAILURE_MESSAGE "Install libzip-dev, or add libzip's folder to CMAKE_LIBRARY_PATH.")

if(LockstepZip_FOUND AND NOT TARGET lockstep::zip)
  add_library(lockstep::zip UNKNOWN IMPORTED GLOBAL)
  set_target_properties(lockstep::zip PROPERTIES IMPORTED_LOCATION ${LOCKSTEP_zip_LIBRARY})
endif()
