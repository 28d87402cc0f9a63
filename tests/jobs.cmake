# The tests of whole jobs: starting them, and how they fail.

add_executable(rank-scenarios distributed/rank_scenarios.cpp)
lockstep_compile_like_the_library(rank-scenarios)
target_link_libraries(rank-scenarios PRIVATE lockstep::lockstep)

lockstep_add_suite(failures LABELS threaded SOURCES distributed/failure_test.cpp)
lockstep_add_suite(processes SOURCES distributed/processes_test.cpp PROGRAMS rank-scenarios)
