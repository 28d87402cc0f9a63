# The parts that every trainer needs. A program links to the target `trainer-common`.

lockstep_find_headers(cli11 CLI/CLI.hpp libcli11-dev)
lockstep_find_headers(utf8proc utf8proc.h libutf8proc-dev)
find_library(LOCKSTEP_utf8proc_LIBRARY utf8proc REQUIRED)

# Adds an object library of trainer code. It is not linked to Lockstep, so that the tests can link
# the same objects to the CUDA simulator.
function(lockstep_add_trainer_code name)
  add_library(${name} OBJECT)
  lockstep_add_source_group(${name} all ${ARGN})
  lockstep_compile_like_the_library(${name})
  target_compile_definitions(${name} PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
  target_include_directories(${name} PRIVATE ${PROJECT_BINARY_DIR}/include)
  target_include_directories(${name} SYSTEM PRIVATE ${LOCKSTEP_cli11_DIR} ${LOCKSTEP_date_DIR}
    ${LOCKSTEP_json_DIR} ${LOCKSTEP_utf8proc_DIR})
endfunction()

# A run spends its time in the library, so optimising this code fully would only slow the first
# build. What runs in every step gets -O1. What runs once, or once an epoch, gets -O0, and that
# includes the large headers of CLI11 and JSON.
lockstep_add_trainer_code(trainer-loop
  loss_log.cpp program.cpp progress_bar.cpp reporter.cpp steps.cpp text.cpp training_run.cpp
  early_stopping.cpp report/recorder.cpp score_formulas.cpp score_summary.cpp
  idx_images.cpp spreadsheet.cpp)
target_compile_options(trainer-loop PRIVATE $<$<CONFIG:Release>:-O1>)
lockstep_add_trainer_code(trainer-setup
  command_line.cpp file_checks.cpp flags.cpp metrics_file.cpp
  changeable_settings.cpp output_kinds.cpp outputs.cpp privacy.cpp
  report/chart.cpp report/markup.cpp report/page.cpp report/profile.cpp report/timeline.cpp
  report/predictions.cpp report/score_section.cpp)
target_compile_options(trainer-setup PRIVATE -O0)

add_library(trainer-common INTERFACE)
target_sources(trainer-common INTERFACE
  $<TARGET_OBJECTS:trainer-loop> $<TARGET_OBJECTS:trainer-setup>)
target_link_libraries(trainer-common INTERFACE ${LOCKSTEP_utf8proc_LIBRARY})
