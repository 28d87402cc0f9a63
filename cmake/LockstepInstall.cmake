# Installs liblockstep.a, the public headers and the files that find_package reads. The installed
# folder may be moved afterwards.

option(LOCKSTEP_INSTALL "Install Lockstep with the project that builds it" ${PROJECT_IS_TOP_LEVEL})
if(NOT LOCKSTEP_INSTALL)
  return()
endif()

include(CMakePackageConfigHelpers)

# The public headers are those that lockstep.hpp includes, directly or through other headers.
set(pending lockstep.hpp)
set(public_headers "")
while(pending)
  list(POP_FRONT pending header)
  if(header IN_LIST public_headers)
    continue()
  endif()
  list(APPEND public_headers ${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lockstep/${folder})
  file(STRINGS ${header} included REGEX "^#include <lockstep/")
  list(TRANSFORM included REPLACE "^#include <lockstep/(.*)>$" "\\1")
  list(APPEND pending ${included})
endwhile()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
get_filename_component(LOCKSTEP_ONEDNN_FOLDER "${LOCKSTEP_ONEDNN_LIBRARY}" DIRECTORY)
get_filename_component(LOCKSTEP_ZIP_FOLDER "${LOCKSTEP_zip_LIBRARY}" DIRECTORY)
get_filename_component(LOCKSTEP_JPEG_FOLDER "${LOCKSTEP_jpeg_LIBRARY}" DIRECTORY)
get_filename_component(LOCKSTEP_PNG_FOLDER "${LOCKSTEP_png_LIBRARY}" DIRECTORY)
get_filename_component(LOCKSTEP_NCCL_FOLDER "${LOCKSTEP_NCCL_LIBRARY}" DIRECTORY)
install(TARGETS lockstep EXPORT lockstepTargets)
install(EXPORT lockstepTargets NAMESPACE lockstep:: DESTINATION ${package_folder})
configure_package_config_file(cmake/lockstepConfig.cmake.in lockstepConfig.cmake
  INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(lockstepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstepConfig.cmake
              ${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
              cmake/FindLockstepMPI.cmake cmake/FindLockstepNCCL.cmake cmake/FindLockstepOneDNN.cmake
              cmake/FindLockstepPictures.cmake cmake/FindLockstepZip.cmake cmake/LockstepPipFolders.cmake
        DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  include(LockstepCPack)
endif()
