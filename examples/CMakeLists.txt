function(lockstep_add_example name)
  add_executable(${name} ${ARGN})
  lockstep_compile_like_the_library(${name})
  target_link_libraries(${name} PRIVATE lockstep::lockstep)
endfunction()

lockstep_add_example(manual-all-reduce manual_all_reduce.cpp)
lockstep_add_example(managed-ddp managed_ddp.cpp)

lockstep_find_headers(date date/date.h libhowardhinnant-date-dev)

add_subdirectory(common)
add_subdirectory(cnn)
add_subdirectory(exercises)
add_subdirectory(gpt)
add_subdirectory(lessons)
add_subdirectory(mlp)
add_subdirectory(pinn)
