# The tests of lockstep-mlp, and of the tables that it reads.

lockstep_add_suite(trainer SOURCES examples/trainer_test.cpp PROGRAMS lockstep-mlp)
