# Adds dependencies to the .deb when cpack runs. dpkg-shlibdeps cannot see what a static library
# needs, so this script looks up the package that owns each library that a user will link to.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

set(depends "g++ | c++-compiler")
foreach(file IN LISTS CPACK_LOCKSTEP_LINKED_FILES)
  # dpkg may know the file by another path, such as /usr/lib for /lib.
  get_filename_component(folder ${file} DIRECTORY)
  get_filename_component(name ${file} NAME)
  file(REAL_PATH ${folder} folder)
  execute_process(COMMAND dpkg-query --search ${folder}/${name} ${file}
                  OUTPUT_VARIABLE owner ERROR_QUIET)
  if(owner MATCHES "^([a-z0-9.+-]+)[:,]")
    list(APPEND depends ${CMAKE_MATCH_1})
  else()
    message(WARNING "No Debian package owns ${file}, so the .deb cannot depend on it.")
  endif()
endforeach()
list(REMOVE_DUPLICATES depends)
list(JOIN depends ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
