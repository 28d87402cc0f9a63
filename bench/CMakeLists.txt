# The benchmarks are compiled as object libraries, so that the tests can also link them to the GPU
# simulator.
foreach(name step kernel model)
  add_library(${name}-bench-code OBJECT)
  lockstep_compile_like_the_library(${name}-bench-code)
  target_include_directories(${name}-bench-code PRIVATE ${PROJECT_BINARY_DIR}/include)
  lockstep_add_example(${name}-bench $<TARGET_OBJECTS:${name}-bench-code>)
endforeach()
target_sources(step-bench-code PRIVATE step.cpp)
target_link_libraries(step-bench PRIVATE gpt-model)
target_sources(kernel-bench-code PRIVATE kernels.cpp)
target_sources(model-bench-code PRIVATE models.cpp)
target_link_libraries(model-bench PRIVATE cnn-model gpt-model)

# `./run bench` builds this target. A peer is a program that Lockstep is compared with, and is left
# out if its library is missing.
add_custom_target(bench-programs
  DEPENDS step-bench kernel-bench model-bench strategy-bench lockstep-mlp)

lockstep_add_example(op-bench EXCLUDE_FROM_ALL ops/main.cpp ops/table.cpp)
lockstep_add_example(bare-products-bench EXCLUDE_FROM_ALL bare_products.cpp)
lockstep_add_example(stencil-bench EXCLUDE_FROM_ALL stencil.cpp)
add_dependencies(bench-programs op-bench bare-products-bench stencil-bench lockstep-pinn)

function(lockstep_add_peer name source library)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  lockstep_compile_like_the_library(${name})
  target_link_libraries(${name} PRIVATE ${library})
  add_dependencies(bench-programs ${name})
endfunction()

if(LockstepOneDNN_FOUND)
  lockstep_add_peer(floor-bench peers/floor.cpp lockstep::onednn)
  target_include_directories(floor-bench SYSTEM PRIVATE ${LOCKSTEP_ONEDNN_INCLUDE_DIR})
  target_compile_options(floor-bench PRIVATE -march=native -ffp-contract=fast)
endif()
if(LOCKSTEP_USE_CUDA)
  lockstep_add_peer(cublas-bench peers/cublas.cpp "${LOCKSTEP_CUBLAS_LIBRARY};CUDA::cudart_static")
  target_compile_options(cublas-bench PRIVATE -idirafter${LOCKSTEP_CUBLAS_INCLUDE_DIR})
endif()
if(LOCKSTEP_HAS_MPI)
  lockstep_add_peer(mpi-bench peers/mpi_all_reduce.cpp lockstep::mpi)
  target_include_directories(mpi-bench SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
  target_compile_definitions(mpi-bench PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()
