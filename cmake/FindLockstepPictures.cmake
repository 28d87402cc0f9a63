# Finds libjpeg and libpng, and defines the targets lockstep::jpeg and lockstep::png. CMake's own
# modules are not used, because an installed Lockstep needs no headers, and must get the libjpeg that
# it was compiled for: Debian's and conda-forge's are not compatible.

set(_lockstep_pictures_needs LOCKSTEP_jpeg_LIBRARY LOCKSTEP_png_LIBRARY)
find_library(LOCKSTEP_jpeg_LIBRARY jpeg HINTS ${LOCKSTEP_JPEG_HINT})
find_library(LOCKSTEP_png_LIBRARY png HINTS ${LOCKSTEP_PNG_HINT})
if(NOT DEFINED LOCKSTEP_JPEG_HINT)
  find_path(LOCKSTEP_jpeg_DIR jpeglib.h)
  find_path(LOCKSTEP_png_DIR png.h)
  list(APPEND _lockstep_pictures_needs LOCKSTEP_jpeg_DIR LOCKSTEP_png_DIR)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepPictures REQUIRED_VARS ${_lockstep_pictures_needs}
  REASON_FAILURE_MESSAGE "Install libjpeg-dev and libpng-dev.")

if(LockstepPictures_FOUND AND NOT TARGET lockstep::jpeg)
  add_library(lockstep::jpeg UNKNOWN IMPORTED GLOBAL)
  set_target_properties(lockstep::jpeg PROPERTIES IMPORTED_LOCATION ${LOCKSTEP_jpeg_LIBRARY})
  add_library(lockstep::png UNKNOWN IMPORTED GLOBAL)
  set_target_properties(lockstep::png PROPERTIES IMPORTED_LOCATION ${LOCKSTEP_png_LIBRARY})
endif()
