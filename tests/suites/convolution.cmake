lockstep_add_suite(convolution SHARED autograd/ops/convolution_test.cpp)
