cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A small deep-learning framework built around data parallelism")

option(LOCKSTEP_BUILD_EXAMPLES "Build lockstep-mlp and the examples" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_BUILD_TESTS "Build the tests" OFF)
option(LOCKSTEP_BUILD_SHARED "Build liblockstep.so too" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_USE_CUDA "Build the CUDA backend, for CMAKE_CUDA_ARCHITECTURES" OFF)
option(LOCKSTEP_USE_ONEDNN "Multiply matrices with oneDNN, if it is found" ON)
option(LOCKSTEP_BUILD_SIMULATOR "With the tests: run the CUDA code on a simulator too" OFF)
option(LOCKSTEP_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(LOCKSTEP_SANITIZERS "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(LockstepCompiler)
include(LockstepUnity)

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
lockstep_find_headers(fmt fmt/format.h libfmt-dev)
lockstep_find_headers(json nlohmann/json.hpp nlohmann-json3-dev)
lockstep_find_headers(zlib zlib.h zlib1g-dev)
lockstep_find_headers(zip zip.h libzip-dev)
find_package(ZLIB REQUIRED)
find_package(LockstepZip REQUIRED)

# lockstep-common is the whole library except its GPU backend, so that the tests can link the same
# objects to the simulator.
add_library(lockstep-common OBJECT)
lockstep_add_folders(lockstep-common cpu core/cpu)
lockstep_add_folders(lockstep-common core core core/os core/kernels core/capture core/tracing
  core/dispatch)
lockstep_add_folders(lockstep-common autograd autograd autograd/ops nn optim)
lockstep_add_folders(lockstep-common data data data/io)
lockstep_add_folders(lockstep-common distributed distributed/collectives distributed/mesh
  distributed/ddp distributed/graph distributed/sharding distributed/model_parallel
  distributed/checkpoint)
lockstep_add_folders(lockstep-common backends distributed/job distributed/backends
  distributed/backends/shm distributed/launch)
lockstep_add_folders(lockstep-common hosts distributed/backends/net distributed/rendezvous)
lockstep_add_source_group(lockstep-common backends distributed/backends/nccl/launch_lock.cpp)
# nlohmann-json is slow to compile, so trace_file.cpp joins the group that already uses it.
lockstep_add_source_group(lockstep-common data core/tracing/trace_file.cpp)
# message.cpp compiles fmt's implementation. It must be the first to include fmt, so it stands alone.
set_source_files_properties(core/message.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(LOCKSTEP_LIBRARIES Threads::Threads OpenMP::OpenMP_CXX lockstep::zip ZLIB::ZLIB ${CMAKE_DL_LIBS})

# Headers sit beside their sources. These symbolic links let code include them as
# <lockstep/core/...>, and keep bare names such as core/ and data/ off the user's include path.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/lockstep)
foreach(entry core autograd nn optim data distributed lockstep.hpp dlpack.hpp mpi.hpp)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${PROJECT_BINARY_DIR}/include/lockstep/${entry}
       SYMBOLIC)
endforeach()

# If an optional library is missing, a stub file takes its place, so that no source needs an #ifdef.
include(LockstepOneDNN)
include(LockstepPictures)
include(LockstepMpi)
include(LockstepUcx)
include(LockstepTensorBoard)

lockstep_make_library_part(lockstep-common)

add_library(lockstep STATIC $<TARGET_OBJECTS:lockstep-common>)
add_library(lockstep::lockstep ALIAS lockstep)
lockstep_make_library_part(lockstep)
include(LockstepCuda)
include(LockstepPublicHeaders)
include(LockstepShared)

if(LOCKSTEP_BUILD_EXAMPLES OR LOCKSTEP_BUILD_TESTS)
  add_subdirectory(examples)
  if(LOCKSTEP_SANITIZERS) # Benchmarks are of no use under a sanitizer.
    set(unless_asked_for EXCLUDE_FROM_ALL)
  endif()
  add_subdirectory(bench ${unless_asked_for})
  add_subdirectory(bench/strategies ${unless_asked_for})
endif()
include(LockstepInstall)
if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
