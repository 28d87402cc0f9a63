lockstep_add_suite(attention SHARED autograd/ops/attention_test.cpp nn/attention_test.cpp
  autograd/recompute_test.cpp distributed/ddp/attention_ranks_test.cpp)
