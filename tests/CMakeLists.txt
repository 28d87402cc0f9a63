lockstep_find_headers(doctest doctest/doctest.h doctest-dev)

add_library(test-support STATIC support/support.cpp support/op_table.cpp)
lockstep_add_source_group(test-support all support/main.cpp support/subprocess.cpp support/tally.cpp)
lockstep_compile_like_the_library(test-support)
target_compile_options(test-support PRIVATE -O1)
# With relative names in __FILE__, ccache can reuse the objects of a checkout in another folder.
target_compile_options(test-support PUBLIC -fmacro-prefix-map=${PROJECT_SOURCE_DIR}=.)
target_link_libraries(test-support PUBLIC Threads::Threads)
target_include_directories(test-support PUBLIC
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include)
target_include_directories(test-support SYSTEM PUBLIC
  ${LOCKSTEP_doctest_DIR} ${LOCKSTEP_fmt_DIR} ${LOCKSTEP_json_DIR})
target_compile_definitions(test-support PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_VOID_CAST_EXPRESSIONS
  LOCKSTEP_HAS_MPI=$<BOOL:${LOCKSTEP_HAS_MPI}> LOCKSTEP_HAS_UCX=$<BOOL:${LOCKSTEP_HAS_UCX}>)
set_source_files_properties(support/support.cpp PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

# What the ThreadSanitizer preset builds.
add_custom_target(threaded-tests)

function(lockstep_add_test_code name)
  add_library(${name} OBJECT)
  lockstep_add_source_group(${name} all ${ARGN})
  lockstep_compile_like_the_library(${name})
  # Optimising the tests' own code would take longer than running it.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE test-support)
endfunction()

# SHARED sources run on any device: in this suite on the CPU, and in test-gpu on GPUs.
function(lockstep_add_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 suite "" "" "SOURCES;SHARED;LABELS;PROGRAMS")
  add_executable(test-${name})
  foreach(kind SOURCES SHARED)
    if(suite_${kind})
      lockstep_add_test_code(${name}-${kind} ${suite_${kind}})
      target_sources(test-${name} PRIVATE $<TARGET_OBJECTS:${name}-${kind}>)
    endif()
  endforeach()
  if(suite_SHARED)
    set(gpu_test_code ${gpu_test_code} $<TARGET_OBJECTS:${name}-SHARED> PARENT_SCOPE)
  endif()
  target_link_libraries(test-${name} PRIVATE test-support lockstep::lockstep)
  if(suite_PROGRAMS)
    add_dependencies(test-${name} ${suite_PROGRAMS})
  endif()
  add_test(NAME ${name} COMMAND test-${name})
  set_tests_properties(${name} PROPERTIES LABELS "${suite_LABELS}" SKIP_RETURN_CODE 77)
  if(LOCKSTEP_SANITIZERS AND "release-only" IN_LIST suite_LABELS)
    set_target_properties(test-${name} ${name}-SOURCES PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  if("threaded" IN_LIST suite_LABELS)
    add_dependencies(threaded-tests test-${name})
  endif()
endfunction()

lockstep_add_suite(helpers LABELS release-only SOURCES support/support_test.cpp)
lockstep_add_suite(core
  SOURCES core/allocator_test.cpp core/cpu/cpu_test.cpp core/cpu/cpu_math_test.cpp core/random_test.cpp
          core/cpu/cpu_tiles_test.cpp core/cpu/gemm_test.cpp core/os/system_test.cpp
  SHARED core/kernels/kernels_test.cpp core/kernels/layouts_test.cpp)
lockstep_add_suite(autograd
  SOURCES autograd/engine_test.cpp autograd/tensor_test.cpp autograd/ops/views_test.cpp
          autograd/ops/view_properties_test.cpp
  SHARED autograd/record_test.cpp autograd/ops/op_table_test.cpp autograd/ops/surface_test.cpp)
lockstep_add_suite(nn SOURCES nn/module_test.cpp SHARED nn/layers_test.cpp nn/losses_test.cpp)
lockstep_add_suite(optim SHARED optim/adam_test.cpp optim/sgd_test.cpp)
lockstep_add_suite(data LABELS threaded SOURCES data/loader_test.cpp SHARED data/workers_test.cpp)
lockstep_add_suite(distributed LABELS threaded
  SOURCES distributed/collectives/threads_test.cpp
  SHARED distributed/collectives/collectives_test.cpp distributed/ddp/data_parallel_test.cpp
         distributed/ddp/equivalence_test.cpp distributed/ddp/layers_across_ranks_test.cpp
         distributed/ddp/batch_scope_test.cpp
         distributed/graph/step_graph_test.cpp distributed/checkpoint/checkpoint_test.cpp
         distributed/strategies.cpp distributed/strategies_test.cpp distributed/sharding/sharding_test.cpp
         distributed/model_parallel/splitting_test.cpp)
lockstep_add_suite(numbers SHARED autograd/ops/edge_values_test.cpp autograd/ops/custom_op_test.cpp
  autograd/state_watch_test.cpp)
lockstep_add_suite(samples LABELS threaded
  SOURCES data/sampling_test.cpp SHARED distributed/ddp/noise_test.cpp data/augmentation_test.cpp)
lockstep_add_test_code(model-before-run-code distributed/ddp/model_before_run.cpp)
add_executable(model-before-run $<TARGET_OBJECTS:model-before-run-code>)
target_link_libraries(model-before-run PRIVATE lockstep::lockstep)
lockstep_add_suite(replicas PROGRAMS model-before-run
  SOURCES distributed/ddp/end_of_job_test.cpp SHARED distributed/ddp/replicas_test.cpp)
lockstep_add_suite(losses SHARED distributed/ddp/losses_across_ranks_test.cpp)
lockstep_add_suite(random-programs LABELS threaded SOURCES distributed/random_programs_test.cpp)
lockstep_add_suite(shards SHARED distributed/sharding/shard_use_test.cpp
  distributed/model_parallel/split_features_test.cpp)
lockstep_add_suite(overlap LABELS threaded
  SOURCES distributed/background_test.cpp SHARED distributed/overlap_test.cpp)
lockstep_add_suite(resuming
  SOURCES optim/schedules_test.cpp distributed/checkpoint/user_state_test.cpp
          distributed/checkpoint/checkpoint_folder_test.cpp)
lockstep_add_suite(surroundings SOURCES distributed/launch/surroundings_test.cpp
  PROGRAMS lockstep-mlp rank-scenarios stand-in-launcher)
lockstep_add_suite(examples SOURCES examples/recipes_test.cpp
  PROGRAMS manual-all-reduce managed-ddp)
lockstep_add_suite(checkpoints PROGRAMS lockstep-mlp
  SOURCES distributed/checkpoint/checkpoint_file_test.cpp examples/mlp/resume_test.cpp)
lockstep_add_suite(observing LABELS threaded SOURCES distributed/collectives/observing_test.cpp
  PROGRAMS managed-ddp)
lockstep_add_suite(docs LABELS release-only SOURCES docs/docs_test.cpp)
target_compile_definitions(docs-SOURCES PRIVATE LOCKSTEP_COMPILER="${CMAKE_CXX_COMPILER}"
  LOCKSTEP_INCLUDE_DIR="${PROJECT_BINARY_DIR}/include")
lockstep_add_suite(accuracy LABELS release-only SOURCES examples/mlp/accuracy_test.cpp
  PROGRAMS lockstep-mlp)
set_tests_properties(accuracy PROPERTIES RUN_SERIAL ON)
lockstep_add_suite(setup LABELS release-only SOURCES setup/setup_test.cpp)

include(embedding.cmake)
include(files.cmake)
include(jobs.cmake)
include(lessons.cmake)
include(trainer.cmake)
include(models.cmake)

include(gpu.cmake)

# The longest tests start first, and with them the ones that mostly sleep.
set_tests_properties(launched-failures hosts conformance package-fetched PROPERTIES COST 100)
