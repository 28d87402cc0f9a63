lockstep_add_suite(normalization
  SOURCES core/cpu/normalization_bits_test.cpp
  SHARED autograd/ops/normalization_test.cpp autograd/ops/channels_last_test.cpp
    distributed/ddp/norms_across_ranks_test.cpp)
