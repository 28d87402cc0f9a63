# The CUDA simulator, and the library, the tests and the trainer on top of it. Never installed.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR LOCKSTEP_SANITIZERS)
  message(FATAL_ERROR "The CUDA simulator needs GCC, and no sanitizer.")
endif()
# NVIDIA's headers are all that it takes from these two.
find_package(CUDAToolkit 12 REQUIRED)
find_package(LockstepNCCL REQUIRED)
find_library(LOCKSTEP_BOOST_CONTEXT boost_context REQUIRED)
lockstep_find_headers(boost boost/context/fiber.hpp libboost-context-dev)

add_library(cuda-simulator SHARED
  cublas.cpp graphs.cpp kernels.cpp mailbox.cpp memory.cpp nccl.cpp runtime.cpp)
lockstep_compile_like_the_library(cuda-simulator)
# It must call its own copies of templates, not those that were compiled as device code.
target_link_options(cuda-simulator PRIVATE LINKER:-Bsymbolic-functions)
target_link_libraries(cuda-simulator PRIVATE ${LOCKSTEP_BOOST_CONTEXT} Threads::Threads)
target_include_directories(cuda-simulator SYSTEM
  PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${LOCKSTEP_NCCL_INCLUDE_DIR} PRIVATE ${LOCKSTEP_boost_DIR})

# Compiles .cu files as C++, with a call to the simulator before each load and store.
function(lockstep_simulate_kernels)
  set(flags -O1 -include ${CMAKE_CURRENT_SOURCE_DIR}/device_code.hpp -fsanitize=kernel-address
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${flags}")
endfunction()

list(TRANSFORM LOCKSTEP_CUDA_KERNELS PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE kernels)
set(host_code ${LOCKSTEP_CUDA_SOURCES} ${LOCKSTEP_NCCL_SOURCES})
list(TRANSFORM host_code PREPEND ${PROJECT_SOURCE_DIR}/)
lockstep_simulate_kernels(${kernels} planted_bugs.cu)

add_library(lockstep-simulated STATIC $<TARGET_OBJECTS:lockstep-common> ${kernels} ${host_code})
lockstep_make_library_part(lockstep-simulated)
target_link_libraries(lockstep-simulated PUBLIC cuda-simulator)
set_source_files_properties(${PROJECT_SOURCE_DIR}/core/cuda/blas.cpp PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_CUBLAS_PATH=\"$<TARGET_FILE_NAME:cuda-simulator>\"")

add_executable(sim-planted-bugs planted_bugs.cu)
lockstep_compile_like_the_library(sim-planted-bugs)
target_link_libraries(sim-planted-bugs PRIVATE cuda-simulator Threads::Threads)

foreach(program lockstep-mlp lockstep-mlp-split)
  add_executable(sim-${program} $<TARGET_OBJECTS:${program}-main> $<TARGET_OBJECTS:mlp-code>)
  target_link_libraries(sim-${program} PRIVATE lockstep-simulated)
endforeach()

add_executable(sim-step-bench $<TARGET_OBJECTS:step-bench-code>)
target_link_libraries(sim-step-bench PRIVATE lockstep-simulated)

add_executable(sim-gpu-scenarios gpu_scenarios.cpp)
lockstep_compile_like_the_library(sim-gpu-scenarios)
target_link_libraries(sim-gpu-scenarios PRIVATE lockstep-simulated)

lockstep_add_suite(simulator SOURCES simulator_test.cpp jobs_test.cpp
  PROGRAMS sim-planted-bugs sim-lockstep-mlp sim-lockstep-mlp-split sim-gpu-scenarios)

add_executable(sim-test-gpu ${gpu_test_code})
target_link_libraries(sim-test-gpu PRIVATE test-support lockstep-simulated)
# Every test on one GPU in each order of threads, and those of several ranks on eight.
add_test(NAME simulated-gpu COMMAND sim-test-gpu --source-file-exclude=*/distributed/*)
add_test(NAME simulated-gpu-reversed COMMAND sim-test-gpu --source-file=*/core/*)
add_test(NAME simulated-8-gpus COMMAND sim-test-gpu --source-file=*/distributed/*)
set_tests_properties(simulated-gpu PROPERTIES
  ENVIRONMENT "LOCKSTEP_TEST_DEVICE=cuda;LOCKSTEP_SIM_GPUS=1")
set_tests_properties(simulated-gpu-reversed PROPERTIES
  ENVIRONMENT "LOCKSTEP_TEST_DEVICE=cuda;LOCKSTEP_SIM_GPUS=1;LOCKSTEP_SIM_REVERSE=1")
set_tests_properties(simulated-8-gpus PROPERTIES
  ENVIRONMENT "LOCKSTEP_TEST_DEVICE=cuda;LOCKSTEP_SIM_GPUS=8" RUN_SERIAL ON TIMEOUT 1200)
set_property(TEST simulated-gpu simulated-gpu-reversed simulated-8-gpus
  PROPERTY ENVIRONMENT_MODIFICATION CUDA_VISIBLE_DEVICES=unset: LOCKSTEP_RANKS=unset:)
