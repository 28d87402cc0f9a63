lockstep_add_suite(datasets LABELS threaded
  SOURCES data/transforms_test.cpp data/low_memory_shuffle_test.cpp data/io/mapped_array_test.cpp
          data/io/sharded_safetensors_test.cpp
  SHARED distributed/ddp/collate_test.cpp distributed/checkpoint/sharded_weights_test.cpp)

if(LockstepPictures_FOUND)
  lockstep_add_suite(images SOURCES data/images/image_test.cpp data/images/image_folder_test.cpp)
else()
  lockstep_add_suite(images SOURCES data/images/no_decoders_test.cpp)
endif()
