# `cpack` in the build folder packs the installation as a .tar.gz, and `cpack -G DEB` as a .deb.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_VENDOR "The Lockstep project")
set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR})
set(CPACK_PACKAGE_DESCRIPTION "The static C++20 library, its headers, its CMake package and programs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_SOURCE_IGNORE_FILES "/build/" "/\\.git")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "cmake (>= 3.22), libucx0, libsodium23 | libsodium26")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON) # Depend on the shared libraries that the programs load.

# Collect the library files that a user's program must link to along with Lockstep.
# LockstepDebianDepends.cmake turns them into dependencies of the .deb.
set(CPACK_LOCKSTEP_LINKED_FILES "")
get_target_property(pending lockstep LINK_LIBRARIES)
while(pending)
  list(POP_FRONT pending library)
  if(TARGET ${library})
    get_target_property(type ${library} TYPE)
    get_target_property(imported ${library} IMPORTED)
    if(imported AND NOT type STREQUAL "INTERFACE_LIBRARY")
      get_target_property(file ${library} LOCATION)
      list(APPEND CPACK_LOCKSTEP_LINKED_FILES ${file})
    endif()
    get_property(further TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
    list(APPEND pending ${further})
  elseif(IS_ABSOLUTE ${library})
    list(APPEND CPACK_LOCKSTEP_LINKED_FILES ${library})
  endif()
endwhile()
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/LockstepDebianDepends.cmake)

include(CPack)
