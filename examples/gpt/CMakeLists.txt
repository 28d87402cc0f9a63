# The model needs nothing but the library, so that the benchmarks can link it alone.
lockstep_add_trainer_code(gpt-model model.cpp)
target_compile_options(gpt-model PRIVATE $<$<CONFIG:Release>:-O1>)

# Only the tokenizer has loops of its own that take time, so the rest is not optimised.
lockstep_add_trainer_code(gpt-text text_file.cpp tokenizer.cpp)
target_compile_options(gpt-text PRIVATE $<$<CONFIG:Release>:-O2>)
lockstep_add_trainer_code(gpt-rest
  corpus.cpp flags.cpp model_folder.cpp sample.cpp tokenizer_files.cpp train.cpp)
target_compile_options(gpt-rest PRIVATE -O0)
lockstep_add_trainer_code(lockstep-gpt-main main.cpp)
target_compile_options(lockstep-gpt-main PRIVATE -O0)

# Everything but `main`.
add_library(gpt-code INTERFACE)
target_sources(gpt-code INTERFACE
  $<TARGET_OBJECTS:gpt-text> $<TARGET_OBJECTS:gpt-model> $<TARGET_OBJECTS:gpt-rest>)
target_link_libraries(gpt-code INTERFACE trainer-common)

find_path(LOCKSTEP_pcre2_DIR pcre2.h)
find_library(LOCKSTEP_pcre2_LIBRARY pcre2-8)
if(LOCKSTEP_pcre2_DIR AND LOCKSTEP_pcre2_LIBRARY)
  lockstep_add_source_group(gpt-text all words.cpp)
  target_include_directories(gpt-text SYSTEM PRIVATE ${LOCKSTEP_pcre2_DIR})
  target_link_libraries(gpt-code INTERFACE ${LOCKSTEP_pcre2_LIBRARY})
else()
  lockstep_add_source_group(gpt-text all no_pcre2.cpp)
endif()

lockstep_add_example(lockstep-gpt $<TARGET_OBJECTS:lockstep-gpt-main>)
target_link_libraries(lockstep-gpt PRIVATE gpt-code)
set_target_properties(lockstep-gpt PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep-gpt)
