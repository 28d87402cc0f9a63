# Adds the network over MPI to the library, or its stub in a build without MPI.

option(LOCKSTEP_USE_MPI "Run on several hosts with MPI, if it is found" ON)

if(LOCKSTEP_USE_MPI)
  find_package(LockstepMPI)
endif()
if(LOCKSTEP_USE_MPI AND LockstepMPI_FOUND)
  set(LOCKSTEP_HAS_MPI ON)
  target_sources(lockstep-common PRIVATE distributed/backends/net/mpi_network.cpp)
  list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_headers)
  set_source_files_properties(distributed/backends/net/mpi_network.cpp PROPERTIES
    COMPILE_OPTIONS "${mpi_headers}" COMPILE_DEFINITIONS "OMPI_SKIP_MPICXX;MPICH_SKIP_MPICXX")
  list(APPEND LOCKSTEP_LIBRARIES lockstep::mpi)
else()
  set(LOCKSTEP_HAS_MPI OFF)
  message(STATUS "Building without MPI: mpirun can start a job on one host only.")
  target_sources(lockstep-common PRIVATE distributed/backends/net/no_mpi.cpp)
endif()
