# The tests of lockstep-mlp, and of the tables that it reads.

lockstep_add_suite(trainer SOURCES examples/mlp/trainer_test.cpp PROGRAMS lockstep-mlp)
lockstep_add_suite(strategy-flags SOURCES examples/mlp/strategy_flags_test.cpp
  PROGRAMS lockstep-mlp lockstep-mlp-split)
lockstep_add_suite(csv SOURCES data/io/csv_test.cpp)
lockstep_add_suite(tables PROGRAMS lockstep-mlp
  SOURCES examples/mlp/cells_test.cpp examples/mlp/table_test.cpp examples/mlp/arrays_test.cpp
          examples/mlp/saved_model_test.cpp)
lockstep_add_suite(report PROGRAMS lockstep-mlp SOURCES examples/mlp/report_test.cpp)
foreach(suite tables report) # These also call the trainer's code.
  target_link_libraries(test-${suite} PRIVATE mlp-code)
endforeach()

# Counted bytes, unlike times, are the same on every machine.
add_test(NAME strategy-memory COMMAND strategy-bench memory)
set_tests_properties(strategy-memory PROPERTIES LABELS release-only
  ENVIRONMENT_MODIFICATION LOCKSTEP_RANKS=unset:)
