# A user's project. check.sh builds it against an installed Lockstep.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE lockstep::lockstep)

# Lockstep is position-independent, so it also links into a plug-in.
add_library(plugin SHARED train.cpp)
target_link_libraries(plugin PRIVATE lockstep::lockstep)
