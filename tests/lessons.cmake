# Each lesson checks its own claims, and fails if one is false.

set(lessons ${PROJECT_SOURCE_DIR}/examples/lessons)
get_directory_property(lesson_targets DIRECTORY ${lessons} BUILDSYSTEM_TARGETS)

# Runs start.sh with the further arguments. What it prints, then its exit code, must match.
function(lockstep_test_lesson_start name expected)
  add_test(NAME lesson-start-${name}
    COMMAND sh -c "\"$@\" 2>&1; echo \"exit $?\"" sh ${lessons}/start.sh ${ARGN})
  set_tests_properties(lesson-start-${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

foreach(target ${lesson_targets})
  get_target_property(left_out ${target} EXCLUDE_FROM_ALL)
  if(NOT left_out)
    add_test(NAME ${target} COMMAND ${target})
  endif()
endforeach()

lockstep_test_lesson_start(target "^lesson-5\nexit 0" 5)
lockstep_test_lesson_start(list "  1  One device.*  8  When the model does not fit.*  14  Talking less.*exit 0")
lockstep_test_lesson_start(unknown "^There is no lesson 0\\..*  1  One device.*exit 1" 0)
lockstep_test_lesson_start(pattern "^There is no lesson .*exit 1" "*")
lockstep_test_lesson_start(two "^There is no lesson .*exit 1" 1 2)

# The grader needs the shared library, which the builds for the sanitizers leave out.
if(TARGET grader)
  lockstep_add_suite(exercises LABELS release-only PROGRAMS grader
    SOURCES examples/exercises/grader_test.cpp)
  target_compile_definitions(exercises-SOURCES PRIVATE LOCKSTEP_GRADER="$<TARGET_FILE:grader>")
  set_tests_properties(exercises PROPERTIES COST 100) # It is long, so it starts early.
endif()
