# A unity build compiles a group of sources as one file, so that their headers are parsed only once.
# That halves the time of a clean build. In return, file-local names must differ within a group.

option(LOCKSTEP_UNITY_BUILD "Compile related sources together" ${PROJECT_IS_TOP_LEVEL})

# Adds the sources to the target, to be compiled together under the name `group`.
function(lockstep_add_source_group target group)
  target_sources(${target} PRIVATE ${ARGN})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${LOCKSTEP_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()

# Adds all the .cpp files in the given folders to the target, as one such group.
function(lockstep_add_folders target group)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  # The caller adds the files that suit the optional libraries that are installed.
  list(FILTER sources EXCLUDE REGEX "(_onednn|(mpi|ucx)_network|no_(mpi|ucx)|sodium)\\.cpp$")
  lockstep_add_source_group(${target} ${group} ${sources})
endfunction()
