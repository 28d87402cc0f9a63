# This stands for a user's project. check.sh builds it outside the checkout.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(lockstep GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(lockstep)
else()
  find_package(lockstep 0.1 REQUIRED)
endif()

add_compile_options(-Wall -Wextra -Werror)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE lockstep::lockstep)

# Lockstep is position-independent, so it also links into a plug-in.
add_library(plugin SHARED EXCLUDE_FROM_ALL train.cpp)
target_link_libraries(plugin PRIVATE lockstep::lockstep)

if(TARGET lockstep::shared)
  add_executable(train-shared EXCLUDE_FROM_ALL train.cpp)
  target_link_libraries(train-shared PRIVATE lockstep::shared)
endif()
