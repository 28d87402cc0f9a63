# The models need nothing but the library, so that the benchmarks can link them alone.
lockstep_add_trainer_code(cnn-model model.cpp)
target_compile_options(cnn-model PRIVATE $<$<CONFIG:Release>:-O1>)
