# The tests of Lockstep inside another program: its memory, its main, its MPI and its curves.

lockstep_add_suite(second-order SHARED autograd/grad_test.cpp autograd/exposed_memory_test.cpp
  optim/lbfgs_test.cpp distributed/ddp/second_order_test.cpp
  distributed/collectives/stream_loader_test.cpp)

lockstep_add_suite(pinn LABELS release-only SOURCES examples/pinn_test.cpp PROGRAMS lockstep-pinn)
set_tests_properties(pinn PROPERTIES RUN_SERIAL ON)

lockstep_add_test_code(own-main-code distributed/launch/own_main.cpp)
add_executable(own-main $<TARGET_OBJECTS:own-main-code>)
target_link_libraries(own-main PRIVATE lockstep::lockstep)
lockstep_add_suite(embedding SOURCES distributed/launch/init_test.cpp data/summary_writer_test.cpp
  PROGRAMS own-main stand-in-launcher lockstep-mlp)
target_compile_definitions(embedding-SOURCES PRIVATE
  LOCKSTEP_HAS_PROTOZERO=$<BOOL:${LOCKSTEP_protozero_DIR}>)
if(LOCKSTEP_HAS_MPI)
  lockstep_add_test_code(own-mpi-code distributed/launch/own_mpi.cpp)
  target_include_directories(own-mpi-code SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
  target_compile_definitions(own-mpi-code PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  add_executable(own-mpi $<TARGET_OBJECTS:own-mpi-code>)
  target_link_libraries(own-mpi PRIVATE lockstep::lockstep lockstep::mpi)
  add_dependencies(test-embedding own-mpi)
endif()

find_path(LOCKSTEP_dlpack_DIR dlpack/dlpack.h)
find_path(LOCKSTEP_eigen_DIR Eigen/Core PATH_SUFFIXES eigen3)
lockstep_add_suite(exchange LABELS release-only SOURCES autograd/dlpack_test.cpp)
if(LOCKSTEP_dlpack_DIR AND LOCKSTEP_eigen_DIR AND LOCKSTEP_BUILD_SHARED)
  target_compile_definitions(exchange-SOURCES PRIVATE LOCKSTEP_HAS_EXCHANGE)
  target_include_directories(exchange-SOURCES SYSTEM PRIVATE ${LOCKSTEP_dlpack_DIR} ${LOCKSTEP_eigen_DIR})
  add_library(dlpack-plugin MODULE EXCLUDE_FROM_ALL autograd/dlpack_plugin.cpp)
  lockstep_compile_like_the_library(dlpack-plugin)
  target_include_directories(dlpack-plugin SYSTEM PRIVATE ${LOCKSTEP_dlpack_DIR})
  target_link_libraries(dlpack-plugin PRIVATE lockstep::shared)
  set_target_properties(dlpack-plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_dependencies(test-exchange dlpack-plugin)
endif()
