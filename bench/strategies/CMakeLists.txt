lockstep_add_example(strategy-bench)
lockstep_add_source_group(strategy-bench all main.cpp memory.cpp overlap.cpp step_time.cpp
  trainee.cpp)
