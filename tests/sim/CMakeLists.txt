# The CUDA simulator, and the library, the tests and the trainer on top of it. Never installed.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR LOCKSTEP_SANITIZERS)
  message(FATAL_ERROR "The CUDA simulator needs GCC, and no sanitizer.")
endif()
# NVIDIA's headers are all that it takes from these.
find_package(CUDAToolkit 12 REQUIRED)
find_package(LockstepCuBLAS REQUIRED)
find_package(LockstepNCCL REQUIRED)
find_package(LockstepCuDNN)
find_library(LOCKSTEP_BOOST_CONTEXT boost_context REQUIRED)
lockstep_find_headers(boost boost/context/fiber.hpp libboost-context-dev)

add_custom_target(sim-programs)
lockstep_add_suite(simulator SOURCES simulator_test.cpp jobs_test.cpp
  PROGRAMS sim-programs stand-in-launcher lockstep-cnn lockstep-gpt)

# The simulated programs have the names of the real ones, in a folder of their own.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/sim)

add_library(cuda-simulator SHARED kernels.cpp)
lockstep_add_source_group(cuda-simulator all
  cublas.cpp cublas_lt.cpp graphs.cpp mailbox.cpp memory.cpp nccl.cpp runtime.cpp topology.cpp
  traffic.cpp)
lockstep_compile_like_the_library(cuda-simulator)
# It must call its own copies of templates, not those that were compiled as device code.
target_link_options(cuda-simulator PRIVATE LINKER:-Bsymbolic-functions)
target_link_libraries(cuda-simulator PRIVATE ${LOCKSTEP_BOOST_CONTEXT} Threads::Threads)
target_include_directories(cuda-simulator SYSTEM
  PUBLIC ${LOCKSTEP_NCCL_HEADER_ALONE} ${CUDAToolkit_INCLUDE_DIRS} PRIVATE ${LOCKSTEP_boost_DIR})
target_compile_options(cuda-simulator PUBLIC -idirafter${LOCKSTEP_CUBLAS_INCLUDE_DIR})

# Compiles .cu files as C++, with a call to the simulator before each load and store.
# -fno-tree-sra keeps the load of a struct in one piece, as nvcc does for an aligned one.
function(lockstep_simulate_kernels)
  set(flags -O1 -include ${CMAKE_CURRENT_SOURCE_DIR}/device_code.hpp -fsanitize=thread
    --param=tsan-instrument-func-entry-exit=0 -fno-tree-sra -Wno-unknown-pragmas)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${flags}")
endfunction()

list(TRANSFORM LOCKSTEP_CUDA_KERNELS PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE kernels)
list(TRANSFORM LOCKSTEP_NCCL_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE nccl_code)
lockstep_simulate_kernels(${kernels} planted_bugs.cu)

add_library(lockstep-simulated STATIC $<TARGET_OBJECTS:lockstep-common> ${kernels})
lockstep_add_cuda_host_code(lockstep-simulated $<TARGET_FILE_NAME:cuda-simulator>)
lockstep_add_source_group(lockstep-simulated cuda ${nccl_code})
lockstep_make_library_part(lockstep-simulated)
target_link_libraries(lockstep-simulated PUBLIC cuda-simulator)
target_compile_definitions(lockstep-simulated PRIVATE
  LOCKSTEP_CUBLAS_PATH="$<TARGET_FILE_NAME:cuda-simulator>")

function(lockstep_add_simulated name)
  add_executable(sim-${name} ${ARGN})
  lockstep_compile_like_the_library(sim-${name})
  target_link_libraries(sim-${name} PRIVATE lockstep-simulated)
  set_target_properties(sim-${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(sim-programs sim-${name})
endfunction()

lockstep_add_simulated(planted-bugs planted_bugs.cu)
lockstep_add_simulated(planted-cublaslt-bugs planted_cublaslt_bugs.cpp)
lockstep_add_test_code(simulated-traffic-code traffic_test.cpp)
lockstep_add_simulated(test-traffic $<TARGET_OBJECTS:simulated-traffic-code>)
lockstep_add_test_code(gpu-scenarios-code gpu_scenarios.cpp)
lockstep_add_simulated(gpu-scenarios $<TARGET_OBJECTS:gpu-scenarios-code>)
foreach(program lockstep-mlp lockstep-mlp-split)
  lockstep_add_simulated(${program} $<TARGET_OBJECTS:${program}-main>)
  target_link_libraries(sim-${program} PRIVATE mlp-code)
endforeach()
foreach(program step-bench kernel-bench model-bench)
  lockstep_add_simulated(${program} $<TARGET_OBJECTS:${program}-code>)
endforeach()
target_link_libraries(sim-step-bench PRIVATE gpt-model)
target_link_libraries(sim-model-bench PRIVATE cnn-model gpt-model)
lockstep_add_test_code(model-traffic-code model_traffic.cpp)
lockstep_add_simulated(model-traffic $<TARGET_OBJECTS:model-traffic-code>)
target_link_libraries(sim-model-traffic PRIVATE cnn-model gpt-model)
lockstep_add_simulated(lockstep-cnn $<TARGET_OBJECTS:lockstep-cnn-main>)
target_link_libraries(sim-lockstep-cnn PRIVATE cnn-code)
lockstep_add_simulated(lockstep-gpt $<TARGET_OBJECTS:lockstep-gpt-main>)
target_link_libraries(sim-lockstep-gpt PRIVATE gpt-code)
lockstep_add_simulated(cublas-bench ${PROJECT_SOURCE_DIR}/bench/peers/cublas.cpp)
lockstep_add_simulated(test-gpu ${gpu_test_code})
lockstep_add_simulated(test-gpu-jobs $<TARGET_OBJECTS:gpu-jobs>)
foreach(program test-gpu test-gpu-jobs test-traffic)
  target_link_libraries(sim-${program} PRIVATE test-support)
endforeach()

# Takes a name, the number of GPUs, more variables, and the command.
function(lockstep_add_simulated_test name gpus variables)
  add_test(NAME simulated-${name} COMMAND ${ARGN})
  set_tests_properties(simulated-${name} PROPERTIES
    ENVIRONMENT "LOCKSTEP_SIM_GPUS=${gpus};${variables}"
    ENVIRONMENT_MODIFICATION "CUDA_VISIBLE_DEVICES=unset:;LOCKSTEP_RANKS=unset:")
endfunction()

# Every test on one GPU in each order of threads, and those of several ranks on eight.
set(shared LOCKSTEP_TEST_DEVICE=cuda)
set(of_ranks */distributed/*,*/gpu/ranks_test.cpp)
lockstep_add_simulated_test(gpu 1 ${shared} sim-test-gpu --source-file-exclude=${of_ranks})
lockstep_add_simulated_test(gpu-reversed 1 "${shared};LOCKSTEP_SIM_REVERSE=1"
  sim-test-gpu --source-file=*/core/*,*/tuned_kernels_test.cpp,*/fused_attention_test.cpp)
lockstep_add_simulated_test(8-gpus 8 ${shared} sim-test-gpu --source-file=${of_ranks})
lockstep_add_simulated_test(blocking-nccl 2 "${shared};NCCL_COMM_BLOCKING=1"
  sim-test-gpu "--source-file=*/gpu/ranks_test.cpp")
lockstep_add_simulated_test(shared-gpu 1 "" sim-test-gpu-jobs "--test-case-exclude=main job*")
# The tests above give some convolutions to the simulated cuDNN. This one gives them all to im2col.
lockstep_add_simulated_test(im2col 1 "${shared};LOCKSTEP_NO_CUDNN=1"
  sim-test-gpu --source-file=*/conv*_test.cpp --source-file-exclude=${of_ranks})
lockstep_add_simulated_test(traffic 1 ${shared} sim-test-traffic)
foreach(mode no-algorithm drops-nan)
  lockstep_add_simulated_test(cublaslt-${mode} 1 "${shared};LOCKSTEP_SIM_CUBLASLT=${mode}"
    sim-test-gpu --source-file=*/cublaslt_test.cpp)
endforeach()
set_tests_properties(simulated-8-gpus PROPERTIES TIMEOUT 1200 COST 100)
set_tests_properties(simulator PROPERTIES COST 50)

if(LockstepCuDNN_FOUND)
  lockstep_add_source_group(cuda-simulator cudnn cudnn.cpp cudnn_descriptors.cpp cudnn_engines.cpp)
  target_compile_options(cuda-simulator PUBLIC -idirafter${LOCKSTEP_CUDNN_INCLUDE_DIR})
  lockstep_add_simulated(planted-cudnn-bugs planted_cudnn_bugs.cpp)
  lockstep_add_test_code(simulated-cudnn-code cudnn_test.cpp)
  lockstep_add_simulated(test-cudnn $<TARGET_OBJECTS:simulated-cudnn-code>)
  target_link_libraries(sim-test-cudnn PRIVATE test-support)
  lockstep_add_simulated_test(cudnn 1 ${shared} sim-test-cudnn)
endif()

if(LOCKSTEP_USE_CUDA)
  add_test(NAME gpu-rehearsal
    COMMAND ${PROJECT_SOURCE_DIR}/tests/gpu/rehearse.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(gpu-rehearsal PROPERTIES SKIP_RETURN_CODE 77)
endif()
