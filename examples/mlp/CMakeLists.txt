lockstep_find_headers(cli11 CLI/CLI.hpp libcli11-dev)

# Apart from the programs, so that the tests can link them to the CUDA simulator too.
add_library(mlp-data OBJECT)
lockstep_add_source_group(mlp-data all data.cpp array_data.cpp image_data.cpp
  table/cells.cpp table/table_file.cpp table/survey.cpp table/inference.cpp table/encoding.cpp)
add_library(mlp-rest OBJECT flags.cpp)
lockstep_add_source_group(mlp-rest all
  program.cpp train.cpp model.cpp model_file.cpp predict.cpp progress_bar.cpp reporter.cpp
  file_checks.cpp text.cpp loss_log.cpp metrics_file.cpp progress.cpp
  report/chart.cpp report/markup.cpp report/page.cpp report/profile.cpp report/recorder.cpp
  report/replace_file.cpp report/timeline.cpp)
add_library(lockstep-mlp-main OBJECT main.cpp)
add_library(lockstep-mlp-split-main OBJECT split_main.cpp)
foreach(code mlp-data mlp-rest lockstep-mlp-main lockstep-mlp-split-main)
  lockstep_compile_like_the_library(${code})
  target_compile_definitions(${code} PRIVATE FMT_HEADER_ONLY LOCKSTEP_VERSION="${PROJECT_VERSION}")
  target_include_directories(${code} PRIVATE ${PROJECT_BINARY_DIR}/include)
  target_include_directories(${code} SYSTEM PRIVATE
    ${LOCKSTEP_cli11_DIR} ${LOCKSTEP_fmt_DIR} ${LOCKSTEP_json_DIR})
endforeach()
# A run spends its time in the library and in reading data. Optimising the rest, and above all the
# large CLI11, would only slow the first build.
target_compile_options(mlp-rest PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_library(mlp-code INTERFACE)
target_sources(mlp-code INTERFACE $<TARGET_OBJECTS:mlp-data> $<TARGET_OBJECTS:mlp-rest>)

foreach(program lockstep-mlp lockstep-mlp-split)
  lockstep_add_example(${program} $<TARGET_OBJECTS:${program}-main>)
  target_link_libraries(${program} PRIVATE mlp-code)
  # Once installed, it still finds libraries that are outside the system's folders, such as conda's.
  set_target_properties(${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${program})
endforeach()
