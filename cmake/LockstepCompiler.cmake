# Sets the compiler options of the project's own targets, and finds the headers that they need.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  find_program(LOCKSTEP_CCACHE ccache)
  if(LOCKSTEP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${LOCKSTEP_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${LOCKSTEP_CCACHE})
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  message(WARNING "With no CMAKE_BUILD_TYPE, Lockstep's kernels are not optimised. Set it to Release.")
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

function(lockstep_compile_like_the_library target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 CXX_EXTENSIONS OFF)
  set(flags
    -Wall -Wextra -Wpedantic
    -ffp-contract=off # Without fused multiply-adds, every instruction set gives the same bits.
    -fno-math-errno -fno-trapping-math # These let sqrt and ?: vectorise, and change no result.
    -fno-semantic-interposition # Without this, position-independent code is not inlined.
    -fwrapv # int64 tensors wrap around on overflow, as PyTorch's do.
    # A unity build #includes its sources, so GCC would give a warning that is meant for headers.
    $<$<AND:$<BOOL:${LOCKSTEP_UNITY_BUILD}>,$<CXX_COMPILER_ID:GNU>>:-Wno-subobject-linkage>
    # Clang warns of each `omp simd` loop that it leaves scalar, and of GCC 12's own stable_sort.
    $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed> $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>
    $<$<BOOL:${LOCKSTEP_WARNINGS_AS_ERRORS}>:-Werror>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  if(LOCKSTEP_SANITIZERS)
    target_compile_options(${target} PRIVATE -fsanitize=${LOCKSTEP_SANITIZERS}
      -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
    target_link_options(${target} PUBLIC -fsanitize=${LOCKSTEP_SANITIZERS})
  endif()
endfunction()

# Gives a target that holds library code its compiler options, include folders and dependencies.
function(lockstep_make_library_part target)
  lockstep_compile_like_the_library(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_libraries(${target} PRIVATE ${LOCKSTEP_LIBRARIES})
  target_include_directories(${target} SYSTEM PRIVATE
    ${LOCKSTEP_fmt_DIR} ${LOCKSTEP_json_DIR} ${LOCKSTEP_zip_DIR})
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endfunction()

# Sets LOCKSTEP_<name>_DIR to the folder that holds `header`, or stops and says what to install. It
# needs no CMake package, so a plain copy of the headers will do on an offline machine.
function(lockstep_find_headers name header debian_package)
  find_path(LOCKSTEP_${name}_DIR ${header})
  if(NOT LOCKSTEP_${name}_DIR)
    message(FATAL_ERROR "${header} was not found. Install ${debian_package}, run ./run setup, or "
                        "add the folder that holds it to CMAKE_INCLUDE_PATH.")
  endif()
endfunction()
