lockstep_add_suite(selection LABELS threaded
  SHARED autograd/ops/selection_test.cpp nn/class_losses_test.cpp
         distributed/ddp/selection_across_ranks_test.cpp)
