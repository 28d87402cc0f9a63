# Adds SummaryWriter to the library, with a stub for its messages in a build without protozero.

find_path(LOCKSTEP_protozero_DIR protozero/pbf_writer.hpp)
lockstep_add_source_group(lockstep-common data data/tensorboard/summary_writer.cpp)
if(LOCKSTEP_protozero_DIR)
  lockstep_add_source_group(lockstep-common data data/tensorboard/events.cpp)
  target_include_directories(lockstep-common SYSTEM PRIVATE ${LOCKSTEP_protozero_DIR})
else()
  message(STATUS "Building without protozero: TensorBoard's files cannot be written.")
  lockstep_add_source_group(lockstep-common data data/tensorboard/no_events.cpp)
endif()
