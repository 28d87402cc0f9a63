# The tests of examples/common/, of lockstep-mlp, and of the tables that it reads.

lockstep_add_test_code(token-trainer-code examples/common/token_trainer.cpp)
add_executable(token-trainer $<TARGET_OBJECTS:token-trainer-code>)
target_link_libraries(token-trainer PRIVATE trainer-common lockstep::lockstep)
lockstep_compile_like_the_library(token-trainer)
lockstep_add_suite(trainer-common PROGRAMS token-trainer
  SOURCES examples/common/report_test.cpp examples/common/token_trainer_test.cpp)
target_link_libraries(test-trainer-common PRIVATE trainer-common)

lockstep_add_suite(trainer SOURCES examples/mlp/trainer_test.cpp PROGRAMS lockstep-mlp)
lockstep_add_suite(strategy-flags SOURCES examples/mlp/strategy_flags_test.cpp
  PROGRAMS lockstep-mlp lockstep-mlp-split)
lockstep_add_suite(report PROGRAMS lockstep-mlp SOURCES examples/mlp/report_test.cpp)
lockstep_add_suite(outputs PROGRAMS lockstep-mlp
  SOURCES examples/mlp/outputs_test.cpp examples/mlp/shared_data_test.cpp)
lockstep_add_suite(csv SOURCES data/io/csv_test.cpp)
lockstep_add_suite(tables PROGRAMS lockstep-mlp
  SOURCES examples/mlp/table/cells_test.cpp examples/mlp/table/table_test.cpp
          examples/mlp/table/columns_test.cpp examples/mlp/table/later_files_test.cpp
          examples/mlp/table/kept_rows_test.cpp
          examples/mlp/arrays_test.cpp examples/mlp/saved_model_test.cpp)
target_link_libraries(test-tables PRIVATE mlp-code)
lockstep_add_suite(recipe PROGRAMS lockstep-mlp lockstep-mlp-split
  SOURCES examples/mlp/features_test.cpp examples/mlp/recipe_test.cpp
          examples/mlp/early_stopping_test.cpp)
target_link_libraries(test-recipe PRIVATE mlp-code)
lockstep_add_suite(scores PROGRAMS lockstep-mlp
  SOURCES examples/mlp/scores_test.cpp examples/mlp/held_out_test.cpp)
target_link_libraries(test-scores PRIVATE mlp-code)

# This benchmark can be a test, because its byte counts are the same on every machine.
add_test(NAME strategy-memory COMMAND strategy-bench memory)
set_tests_properties(strategy-memory PROPERTIES LABELS release-only
  ENVIRONMENT_MODIFICATION LOCKSTEP_RANKS=unset:)
