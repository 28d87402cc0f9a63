lockstep_find_headers(cli11 CLI/CLI.hpp libcli11-dev)

function(lockstep_add_example name)
  add_executable(${name} ${ARGN})
  lockstep_compile_like_the_library(${name})
  target_link_libraries(${name} PRIVATE lockstep::lockstep)
endfunction()

lockstep_add_example(manual-all-reduce manual_all_reduce.cpp)
lockstep_add_example(managed-ddp managed_ddp.cpp)

# Apart from the program, so that the tests can link it to the CUDA simulator too.
add_library(mlp-code OBJECT
  mlp/main.cpp mlp/flags.cpp mlp/image_data.cpp mlp/progress_bar.cpp mlp/reporter.cpp)
lockstep_compile_like_the_library(mlp-code)
target_compile_definitions(mlp-code PRIVATE FMT_HEADER_ONLY LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(mlp-code PRIVATE ${PROJECT_BINARY_DIR}/include)
target_include_directories(mlp-code SYSTEM PRIVATE
  ${LOCKSTEP_cli11_DIR} ${LOCKSTEP_fmt_DIR} ${LOCKSTEP_json_DIR})

lockstep_add_example(lockstep-mlp $<TARGET_OBJECTS:mlp-code>)
# Once installed, it still finds libraries that are outside the system's folders, such as conda's.
set_target_properties(lockstep-mlp PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep-mlp)
