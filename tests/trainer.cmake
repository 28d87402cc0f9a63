# The tests of lockstep-mlp, and of the tables that it reads.

lockstep_add_suite(trainer SOURCES examples/trainer_test.cpp PROGRAMS lockstep-mlp)
lockstep_add_suite(csv SOURCES data/csv_test.cpp)
lockstep_add_suite(tables PROGRAMS lockstep-mlp
  SOURCES examples/cells_test.cpp ../examples/mlp/table/cells.cpp examples/table_test.cpp
          examples/arrays_test.cpp examples/saved_model_test.cpp)
