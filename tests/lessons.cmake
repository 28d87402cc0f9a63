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
  add_test(NAME ${target} COMMAND ${target})
endforeach()

list(GET lesson_targets 4 fifth)
lockstep_test_lesson_start(target "^${fifth}\nexit 0" 5)
lockstep_test_lesson_start(list "  1  One device.*  8  When the model does not fit.*exit 0")
lockstep_test_lesson_start(unknown "^There is no lesson 0\\..*  1  One device.*exit 1" 0)
lockstep_test_lesson_start(pattern "^There is no lesson .*exit 1" "*")
lockstep_test_lesson_start(two "^There is no lesson .*exit 1" 1 2)
