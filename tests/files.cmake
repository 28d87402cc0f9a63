# The tests of binary file formats, and of the package.

lockstep_add_suite(formats SOURCES data/idx_test.cpp data/safetensors_test.cpp)

add_test(NAME package COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh
  ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} -G ${CMAKE_GENERATOR}
  -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
set_tests_properties(package PROPERTIES LABELS release-only)
