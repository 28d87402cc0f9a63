lockstep_add_suite(pooling
  SHARED autograd/ops/pooling_test.cpp distributed/ddp/pooling_across_ranks_test.cpp)
