lockstep_add_example(strategy-bench main.cpp memory.cpp step_time.cpp trainee.cpp)
