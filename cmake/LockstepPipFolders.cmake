# Sets `result` to the folders into which pip has unpacked NVIDIA's wheels, such as nvidia/nccl.
function(lockstep_pip_folders result)
  execute_process(COMMAND python3 -c "import nvidia; print(*nvidia.__path__, sep=';')"
    OUTPUT_VARIABLE roots OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(folders "")
  foreach(root IN LISTS roots)
    list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE in_root)
    list(APPEND folders ${in_root})
  endforeach()
  set(${result} ${folders} PARENT_SCOPE)
endfunction()
