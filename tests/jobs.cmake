# The tests of whole jobs: starting them, and how they fail.

lockstep_add_test_code(rank-scenarios-code distributed/launch/rank_scenarios.cpp)
add_executable(rank-scenarios $<TARGET_OBJECTS:rank-scenarios-code>)
target_link_libraries(rank-scenarios PRIVATE lockstep::lockstep)

# The stub comes before the library, so the linker never takes the library's use of MPI.
lockstep_add_test_code(no-mpi-code ${PROJECT_SOURCE_DIR}/distributed/backends/net/no_mpi.cpp)
add_executable(rank-scenarios-without-mpi
  $<TARGET_OBJECTS:rank-scenarios-code> $<TARGET_OBJECTS:no-mpi-code>)
target_link_libraries(rank-scenarios-without-mpi PRIVATE lockstep::lockstep)

add_executable(stand-in-launcher distributed/launch/stand_in_launcher.cpp)
lockstep_compile_like_the_library(stand-in-launcher)

# The shared tests, for running as a job of processes on each backend.
lockstep_add_test_code(backend-code distributed/backends/backend_test.cpp)
add_executable(conformance-job
  $<TARGET_OBJECTS:distributed-SHARED> $<TARGET_OBJECTS:backend-code>)
target_link_libraries(conformance-job PRIVATE test-support lockstep::lockstep)

lockstep_add_suite(failures LABELS threaded SOURCES distributed/job/failure_test.cpp)
lockstep_add_suite(host-data LABELS threaded SOURCES distributed/collectives/host_data_test.cpp)
lockstep_add_suite(host-data-launched SOURCES distributed/launch/host_data_launch_test.cpp
  PROGRAMS stand-in-launcher)
lockstep_add_suite(processes SOURCES distributed/job/processes_test.cpp PROGRAMS rank-scenarios)
lockstep_add_suite(launchers SOURCES distributed/launch/launch_test.cpp
  PROGRAMS rank-scenarios rank-scenarios-without-mpi stand-in-launcher)
lockstep_add_suite(launched-failures SOURCES distributed/launch/launched_failure_test.cpp
  PROGRAMS rank-scenarios stand-in-launcher)
lockstep_add_suite(conformance SOURCES distributed/backends/conformance_test.cpp PROGRAMS conformance-job)
lockstep_add_suite(hierarchy LABELS threaded
  SOURCES distributed/backends/hierarchy_test.cpp distributed/checkpoint/save_async_test.cpp)
lockstep_add_suite(rendezvous
  SOURCES distributed/launch/rendezvous_test.cpp distributed/launch/restart_test.cpp
  PROGRAMS rank-scenarios stand-in-launcher lockstep-mlp)
lockstep_add_suite(hosts LABELS release-only SOURCES distributed/launch/hosts_test.cpp
  PROGRAMS rank-scenarios stand-in-launcher lockstep-mlp)
