# Finds MPI and defines the target lockstep::mpi, which links MPI's C library and not its obsolete
# C++ one. It searches for the CXX component, so that a project need not enable the C language.

if(NOT MPI_CXX_COMPILER AND EXISTS "${LOCKSTEP_MPI_HINT}")
  set(MPI_CXX_COMPILER "${LOCKSTEP_MPI_HINT}" CACHE FILEPATH "MPI's compiler wrapper")
endif()
find_package(MPI QUIET COMPONENTS CXX)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LockstepMPI REQUIRED_VARS MPI_CXX_FOUND)

if(LockstepMPI_FOUND AND NOT TARGET lockstep::mpi)
  set(lockstep_mpi_libraries ${MPI_CXX_LIBRARIES})
  list(FILTER lockstep_mpi_libraries EXCLUDE REGEX "(cxx|\\+\\+)[^/]*$")
  add_library(lockstep::mpi INTERFACE IMPORTED GLOBAL)
  target_link_libraries(lockstep::mpi INTERFACE ${lockstep_mpi_libraries})
endif()
