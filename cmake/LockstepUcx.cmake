# Adds what a job on several hosts needs without MPI, or the stubs: UCX for its traffic, and
# libsodium for its key. Both are loaded at run time, so only their headers and paths are used here.

option(LOCKSTEP_USE_UCX "Run on several hosts without MPI, if UCX and libsodium are found" ON)

find_path(LOCKSTEP_ucx_DIR ucp/api/ucp.h)
find_library(LOCKSTEP_ucx_LIBRARY ucp)
find_path(LOCKSTEP_sodium_DIR sodium.h)
find_library(LOCKSTEP_sodium_LIBRARY sodium)
if(LOCKSTEP_USE_UCX AND LOCKSTEP_ucx_DIR AND LOCKSTEP_ucx_LIBRARY AND LOCKSTEP_sodium_DIR
   AND LOCKSTEP_sodium_LIBRARY)
  set(LOCKSTEP_HAS_UCX ON)
  set(sources distributed/backends/net/ucx_network.cpp distributed/rendezvous/sodium.cpp)
  target_sources(lockstep-common PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_DEFINITIONS
    "LOCKSTEP_UCX_PATH=\"${LOCKSTEP_ucx_LIBRARY}\";LOCKSTEP_SODIUM_PATH=\"${LOCKSTEP_sodium_LIBRARY}\"")
  target_include_directories(lockstep-common SYSTEM PRIVATE ${LOCKSTEP_ucx_DIR} ${LOCKSTEP_sodium_DIR})
else()
  set(LOCKSTEP_HAS_UCX OFF)
  message(STATUS "Building without UCX and libsodium: a job on several hosts needs MPI.")
  lockstep_add_source_group(lockstep-common hosts distributed/backends/net/no_ucx.cpp
    distributed/rendezvous/no_sodium.cpp)
endif()
