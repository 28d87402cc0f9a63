lockstep_find_headers(cli11 CLI/CLI.hpp libcli11-dev)

function(lockstep_add_example name)
  add_executable(${name} ${ARGN})
  lockstep_compile_like_the_library(${name})
  target_link_libraries(${name} PRIVATE lockstep::lockstep)
endfunction()

lockstep_add_example(manual-all-reduce manual_all_reduce.cpp)
lockstep_add_example(managed-ddp managed_ddp.cpp)

lockstep_add_example(lockstep-mlp
  mlp/main.cpp mlp/flags.cpp mlp/image_data.cpp mlp/progress_bar.cpp mlp/reporter.cpp)
target_compile_definitions(lockstep-mlp PRIVATE FMT_HEADER_ONLY LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(lockstep-mlp SYSTEM PRIVATE
  ${LOCKSTEP_cli11_DIR} ${LOCKSTEP_fmt_DIR} ${LOCKSTEP_json_DIR})
# Once installed, it still finds libraries that are outside the system's folders, such as conda's.
set_target_properties(lockstep-mlp PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep-mlp)
