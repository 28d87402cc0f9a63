# Defines the tests of the binary file formats, and the tests that build a user's project.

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
    # These tests must not run together, because each writes the build's install_manifest.txt.
    set_tests_properties(package-${way} PROPERTIES RESOURCE_LOCK install)
  endforeach()
endif()
lockstep_add_package_test(fetched
  -DLOCKSTEP_fmt_DIR=${LOCKSTEP_fmt_DIR} -DLOCKSTEP_json_DIR=${LOCKSTEP_json_DIR}
  -DLOCKSTEP_zip_DIR=${LOCKSTEP_zip_DIR} -DLOCKSTEP_zip_LIBRARY=${LOCKSTEP_zip_LIBRARY})
# This test needs more time, because it compiles the whole library.
set_tests_properties(package-fetched PROPERTIES TIMEOUT 1800)
