lockstep_add_example(lockstep-pinn pinn.cpp)
target_include_directories(lockstep-pinn SYSTEM PRIVATE ${LOCKSTEP_cli11_DIR})
# The time goes to the library, and CLI11 is slow to optimise.
target_compile_options(lockstep-pinn PRIVATE -O0)
