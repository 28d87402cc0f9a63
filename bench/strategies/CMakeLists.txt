lockstep_add_example(strategy-bench)
lockstep_add_source_group(strategy-bench all main.cpp memory.cpp step_time.cpp trainee.cpp)
