# N_name.cpp becomes the program lesson-N.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} [0-9]*_*.cpp)
foreach(source ${sources})
  string(REGEX MATCH "^[0-9]+" number ${source})
  lockstep_add_example(lesson-${number} ${source})
  # Students rebuild these often, and the work is done in the library.
  target_compile_options(lesson-${number} PRIVATE -O0)
  # The later lessons only use the library, whose own tests run under the sanitizers.
  if(LOCKSTEP_SANITIZERS AND number GREATER 8)
    set_target_properties(lesson-${number} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
