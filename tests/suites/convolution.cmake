lockstep_add_suite(convolution
  SOURCES core/cpu/cpu_convolution_test.cpp
  SHARED autograd/ops/convolution_test.cpp core/kernels/convolve_test.cpp
    distributed/ddp/convolution_across_ranks_test.cpp)

# The program that reference/random_shapes.py runs. Only `./run test --long shapes` builds it.
add_executable(random-shapes EXCLUDE_FROM_ALL reference/random_shapes.cpp)
target_link_libraries(random-shapes PRIVATE lockstep::lockstep)
if(LOCKSTEP_BUILD_SIMULATOR)
  add_executable(random-shapes-simulated EXCLUDE_FROM_ALL reference/random_shapes.cpp)
  target_link_libraries(random-shapes-simulated PRIVATE lockstep-simulated)
endif()
