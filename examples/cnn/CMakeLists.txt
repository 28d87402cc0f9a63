# The models need nothing but the library, so that the benchmarks can link them alone.
lockstep_add_trainer_code(cnn-model model.cpp)
target_compile_options(cnn-model PRIVATE $<$<CONFIG:Release>:-O1>)

# A run spends its time in the library, so the rest is not optimised.
lockstep_add_trainer_code(cnn-rest
  data.cpp flags.cpp folders.cpp model_file.cpp pictures.cpp predict.cpp scores.cpp train.cpp)
target_compile_options(cnn-rest PRIVATE -O0)
lockstep_add_trainer_code(lockstep-cnn-main main.cpp)
target_compile_options(lockstep-cnn-main PRIVATE -O0)

# Everything but `main`.
add_library(cnn-code INTERFACE)
target_sources(cnn-code INTERFACE $<TARGET_OBJECTS:cnn-model> $<TARGET_OBJECTS:cnn-rest>)
target_link_libraries(cnn-code INTERFACE trainer-common)

lockstep_add_example(lockstep-cnn $<TARGET_OBJECTS:lockstep-cnn-main>)
target_link_libraries(lockstep-cnn PRIVATE cnn-code)
set_target_properties(lockstep-cnn PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep-cnn)
