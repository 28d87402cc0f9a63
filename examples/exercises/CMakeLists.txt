# The grader compiles an answer itself, and links it to two shared libraries: Lockstep and the
# checks. That takes a second or two, and an answer that does not compile breaks no other build.
if(NOT TARGET lockstep-shared)
  return()
endif()

function(lockstep_compile_grader_code target)
  lockstep_compile_like_the_library(${target})
  target_compile_options(${target} PRIVATE -O0) # The work is done in the library.
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${LOCKSTEP_fmt_DIR} ${LOCKSTEP_json_DIR})
  target_link_libraries(${target} PRIVATE lockstep::shared)
endfunction()

add_library(exercise-checks SHARED)
lockstep_add_folders(exercise-checks all grader grader/checks)
lockstep_compile_grader_code(exercise-checks)

add_executable(grader)
lockstep_add_folders(grader all grader/program)
lockstep_compile_grader_code(grader)
target_link_libraries(grader PRIVATE exercise-checks)
target_include_directories(grader PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
file(GENERATE OUTPUT grader_toolchain.hpp CONTENT "#pragma once
namespace toolchain {
constexpr const char* kCompiler = R\"path(${CMAKE_CXX_COMPILER})path\";
constexpr const char* kNm = R\"path(${CMAKE_NM})path\";
constexpr const char* kExercises = R\"path(${CMAKE_CURRENT_SOURCE_DIR})path\";
constexpr const char* kPages = R\"path(${PROJECT_SOURCE_DIR}/docs/exercises)path\";
constexpr const char* kIncludes = R\"path(${PROJECT_BINARY_DIR}/include)path\";
constexpr const char* kLibrary = R\"path($<TARGET_FILE:lockstep-shared>)path\";
constexpr const char* kChecksLibrary = R\"path($<TARGET_FILE:exercise-checks>)path\";
constexpr const char* kLibraryFolders =
    R\"path($<TARGET_FILE_DIR:lockstep-shared>:$<TARGET_FILE_DIR:exercise-checks>)path\";
}
")

# This target is never built. It tells editors and clang-tidy how the answers are compiled.
file(GLOB answers CONFIGURE_DEPENDS [0-9]*_*.cpp solutions/*.cpp)
add_library(exercise-answers OBJECT EXCLUDE_FROM_ALL ${answers})
lockstep_compile_grader_code(exercise-answers)
