# A unity build compiles several sources as one file, so that their headers are read only once. That
# halves a build from scratch. Names that are private to a file must then differ within its group.

option(LOCKSTEP_UNITY_BUILD "Compile related sources together" ${PROJECT_IS_TOP_LEVEL})

# Adds the sources to the target, to be compiled together under the name `group`.
function(lockstep_add_source_group target group)
  target_sources(${target} PRIVATE ${ARGN})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${LOCKSTEP_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()

# The same for all the .cpp files in these folders.
function(lockstep_add_folders target group)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "_(onednn[0-9]?|zlib)\\.cpp$") # The caller chooses among these.
  lockstep_add_source_group(${target} ${group} ${sources})
endfunction()
