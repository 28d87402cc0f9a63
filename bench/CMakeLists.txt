add_library(step-bench-code OBJECT step.cpp)
lockstep_compile_like_the_library(step-bench-code)
target_include_directories(step-bench-code PRIVATE ${PROJECT_BINARY_DIR}/include)
lockstep_add_example(step-bench $<TARGET_OBJECTS:step-bench-code>)
