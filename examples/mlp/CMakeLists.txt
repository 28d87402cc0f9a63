# The code that reads data gets -O2, and the rest -O1, to keep the first build short.
lockstep_add_trainer_code(mlp-data data.cpp array_data.cpp image_data.cpp table/cells.cpp
  table/dates.cpp table/table_file.cpp table/survey.cpp table/inference.cpp table/encoding.cpp
  table/split.cpp array_scale.cpp features.cpp held_out.cpp row_facts.cpp row_filter.cpp
  table/categories.cpp table/label.cpp table/label_comparison.cpp
  table/layout.cpp table/likeness.cpp table/missing.cpp table/roles.cpp table/summary.cpp)
target_compile_options(mlp-data PRIVATE $<$<CONFIG:Release>:-O2>)
lockstep_add_trainer_code(mlp-rest
  flags.cpp program.cpp train.cpp scores.cpp model.cpp model_file.cpp predict.cpp
  recipe.cpp saved_settings.cpp training_loss.cpp shared_data.cpp training_record.cpp
  table/conventions_json.cpp)
target_compile_options(mlp-rest PRIVATE $<$<CONFIG:Release>:-O1>)
lockstep_add_trainer_code(lockstep-mlp-main main.cpp)
lockstep_add_trainer_code(lockstep-mlp-split-main split_main.cpp)

# Everything but `main`. Where several objects hold the same inline function, the linker keeps the
# first, so the most optimised objects come first.
add_library(mlp-code INTERFACE)
target_sources(mlp-code INTERFACE $<TARGET_OBJECTS:mlp-data> $<TARGET_OBJECTS:mlp-rest>)
target_link_libraries(mlp-code INTERFACE trainer-common)

foreach(program lockstep-mlp lockstep-mlp-split)
  lockstep_add_example(${program} $<TARGET_OBJECTS:${program}-main>)
  target_link_libraries(${program} PRIVATE mlp-code)
  # This lets the installed program find libraries outside the system's folders, such as conda's.
  set_target_properties(${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${program})
endforeach()
