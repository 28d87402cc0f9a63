# The tests of binary file formats, and of the package.

lockstep_add_suite(formats
  SOURCES data/io/idx_test.cpp data/io/npy_test.cpp data/io/npz_test.cpp data/io/safetensors_test.cpp
          data/io/write_file_test.cpp)

function(lockstep_add_package_test way)
  add_test(NAME package-${way} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${way}
    ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} -G ${CMAKE_GENERATOR}
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} ${ARGN})
  set_tests_properties(package-${way} PROPERTIES LABELS release-only SKIP_RETURN_CODE 77)
endfunction()

if(LOCKSTEP_INSTALL AND PROJECT_IS_TOP_LEVEL)
  foreach(way installed archive deb)
    lockstep_add_package_test(${way})
    # Each writes install_manifest.txt in the build folder.
    set_tests_properties(package-${way} PROPERTIES RESOURCE_LOCK install)
  endforeach()
endif()
lockstep_add_package_test(fetched
  -DLOCKSTEP_fmt_DIR=${LOCKSTEP_fmt_DIR} -DLOCKSTEP_json_DIR=${LOCKSTEP_json_DIR})
# It compiles the whole library.
set_tests_properties(package-fetched PROPERTIES TIMEOUT 1800)
