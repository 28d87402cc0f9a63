# Installs the libraries, the public headers, and the files that find_package and pkg-config read.
# The installed folder may be moved afterwards.

option(LOCKSTEP_INSTALL "Install Lockstep with the project that builds it" ${PROJECT_IS_TOP_LEVEL})
if(NOT LOCKSTEP_INSTALL)
  return()
endif()

include(CMakePackageConfigHelpers)

foreach(header IN LISTS LOCKSTEP_PUBLIC_HEADERS)
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lockstep/${folder})
endforeach()

if(LOCKSTEP_BUILD_SHARED)
  install(TARGETS lockstep-shared EXPORT lockstepTargets)
  file(RELATIVE_PATH LOCKSTEP_PREFIX_FROM_PC ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  configure_file(cmake/lockstep.pc.in lockstep.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/lockstep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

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
