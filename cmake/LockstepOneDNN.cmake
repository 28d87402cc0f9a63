# Adds the CPU kernels that use oneDNN to the library, or their stubs in a build without it.

if(LOCKSTEP_USE_ONEDNN)
  find_package(LockstepOneDNN)
endif()
if(LockstepOneDNN_FOUND)
  file(STRINGS ${LOCKSTEP_ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h
    is_onednn_2 REGEX "define DNNL_VERSION_MAJOR +2")
  if(is_onednn_2 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    lockstep_add_source_group(lockstep-common cpu core/cpu/sgemm_onednn.cpp)
  else()
    target_sources(lockstep-common PRIVATE core/cpu/matmul_onednn.cpp)
  endif()
  lockstep_add_source_group(lockstep-common cpu core/cpu/gemm_onednn.cpp
    core/cpu/convolution_onednn.cpp)
  list(APPEND LOCKSTEP_LIBRARIES lockstep::onednn)
  target_include_directories(lockstep-common SYSTEM PRIVATE ${LOCKSTEP_ONEDNN_INCLUDE_DIR})
else()
  message(WARNING "Building without oneDNN: convolutions will be slow, and so will matrix "
    "products unless the CPU has AVX2.")
  target_sources(lockstep-common PRIVATE core/cpu/gemm_no_onednn.cpp
    core/cpu/convolution_no_onednn.cpp)
endif()
