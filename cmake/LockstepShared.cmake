# Links liblockstep.so from the objects of the static library, so that nothing is compiled twice.
#
# A version script hides all symbols but the public ones. Those are the names in namespace lockstep,
# outside lockstep::detail and lockstep::cuda, and the names in lockstep::detail that a public header
# declares, since its templates may call them.

if(NOT LOCKSTEP_BUILD_SHARED)
  return()
endif()

set(declared "")
foreach(header IN LISTS LOCKSTEP_PUBLIC_HEADERS)
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")
  # Keep what stands between `namespace detail {` and the next namespace. Forward declarations of
  # classes do not count.
  string(REPLACE ";" "!" text "${text}")
  string(REGEX REPLACE "(class|struct) [A-Za-z]+!" "" text "${text}")
  string(REGEX REPLACE "namespace (lockstep::)?detail {" ";@" text "${text}")
  string(REGEX REPLACE "namespace [a-z:]+ {" ";" text "${text}")
  foreach(part IN LISTS text)
    if(part MATCHES "^@")
      string(REGEX MATCHALL "\n(class|struct) [A-Za-z]+|\n[^ \n][^\n(]*[ &*][a-z_0-9]+\\(" found "${part}")
      list(TRANSFORM found REPLACE "^.*[ &*]([A-Za-z_0-9]+)\\(?$" "\\1")
      list(APPEND declared ${found})
    endif()
  endforeach()
endforeach()
list(REMOVE_DUPLICATES declared)

# In a mangled name, each part follows its length. So "[^46]" leaves out cuda and detail, and the
# other patterns let in the remaining names of those lengths.
set(names "[^46]" "4[^c]" "4c[^u]" "4cu[^d]" "4cud[^a]" "6[^d]" "6d[^e]" "6de[^t]" "6det[^a]" "6deta[^i]")
foreach(name IN LISTS declared)
  string(LENGTH ${name} length)
  list(APPEND names 6detail${length}${name})
endforeach()
set(script "{\n  global:\n")
foreach(name IN LISTS names)
  # These prefixes stand for functions, const methods, and the tables of classes.
  foreach(prefix N NK N[RO] NK[RO] T[VIS]N)
    string(APPEND script "    _Z${prefix}8lockstep${name}*;\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT exports.map CONTENT "${script}  local: *;\n};\n")

file(CONFIGURE OUTPUT shared.cpp CONTENT "// CMake needs a source file for each library.\n")
add_library(lockstep-shared SHARED ${PROJECT_BINARY_DIR}/shared.cpp)
add_library(lockstep::shared ALIAS lockstep-shared)
lockstep_make_library_part(lockstep-shared)
get_target_property(dependencies lockstep LINK_LIBRARIES)
target_link_libraries(lockstep-shared PRIVATE ${dependencies})
target_link_options(lockstep-shared PRIVATE
  "SHELL:-Wl,--whole-archive \"$<TARGET_FILE:lockstep>\" -Wl,--no-whole-archive"
  "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
add_dependencies(lockstep-shared lockstep)
# Before version 1, each minor version may change the binary interface.
set_target_properties(lockstep-shared PROPERTIES
  OUTPUT_NAME lockstep EXPORT_NAME shared INSTALL_RPATH_USE_LINK_PATH ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS "$<TARGET_FILE:lockstep>;${PROJECT_BINARY_DIR}/exports.map")
