lockstep_add_suite(attention SHARED autograd/ops/attention_test.cpp)
