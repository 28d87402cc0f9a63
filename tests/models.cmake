# The suites for the layers and data of real models, and for the CNN and the GPT.

lockstep_add_suite(attention SHARED autograd/ops/attention_test.cpp nn/attention_test.cpp
  autograd/recompute_test.cpp distributed/ddp/attention_ranks_test.cpp)

set(cnn_tests examples/cnn/training_test.cpp)
if(LockstepPictures_FOUND)
  list(APPEND cnn_tests examples/cnn/folders_test.cpp examples/cnn/resnet_test.cpp)
endif()
lockstep_add_suite(cnn SOURCES ${cnn_tests} PROGRAMS lockstep-cnn)
target_link_libraries(test-cnn PRIVATE cnn-code)
if(LockstepPictures_FOUND)
  target_include_directories(cnn-SOURCES SYSTEM PRIVATE ${LOCKSTEP_png_DIR})
  target_link_libraries(test-cnn PRIVATE lockstep::png)
endif()

lockstep_add_suite(convolution
  SOURCES core/cpu/cpu_convolution_test.cpp
  SHARED autograd/ops/convolution_test.cpp core/kernels/convolve_test.cpp
    distributed/ddp/convolution_across_ranks_test.cpp)

# The program that reference/random_shapes.py runs. Only `./run test --long shapes` builds it.
add_executable(random-shapes EXCLUDE_FROM_ALL reference/random_shapes.cpp)
target_link_libraries(random-shapes PRIVATE lockstep::lockstep)
if(LOCKSTEP_BUILD_SIMULATOR)
  add_executable(random-shapes-simulated EXCLUDE_FROM_ALL reference/random_shapes.cpp)
  target_link_libraries(random-shapes-simulated PRIVATE lockstep-simulated)
endif()

lockstep_add_suite(datasets LABELS threaded
  SOURCES data/transforms_test.cpp data/low_memory_shuffle_test.cpp data/io/mapped_array_test.cpp
          data/io/sharded_safetensors_test.cpp
  SHARED distributed/ddp/collate_test.cpp distributed/checkpoint/sharded_weights_test.cpp)

if(LockstepPictures_FOUND)
  lockstep_add_suite(images SOURCES data/images/image_test.cpp data/images/image_folder_test.cpp)
else()
  lockstep_add_suite(images SOURCES data/images/no_decoders_test.cpp)
endif()

set(gpt_tests examples/gpt/characters_test.cpp)
if(LOCKSTEP_pcre2_DIR AND LOCKSTEP_pcre2_LIBRARY)
  list(APPEND gpt_tests examples/gpt/pretrained_test.cpp)
endif()
lockstep_add_suite(gpt SOURCES ${gpt_tests} PROGRAMS lockstep-gpt)
target_link_libraries(test-gpt PRIVATE gpt-code)

lockstep_add_suite(normalization
  SOURCES core/cpu/normalization_bits_test.cpp
  SHARED autograd/ops/normalization_test.cpp autograd/ops/channels_last_test.cpp
    distributed/ddp/norms_across_ranks_test.cpp)

lockstep_add_suite(pooling
  SHARED autograd/ops/pooling_test.cpp distributed/ddp/pooling_across_ranks_test.cpp)

lockstep_add_suite(selection LABELS threaded
  SHARED autograd/ops/selection_test.cpp nn/class_losses_test.cpp
         distributed/ddp/selection_across_ranks_test.cpp)

lockstep_add_suite(weights LABELS threaded
  SHARED nn/skip_init_test.cpp distributed/sharding/late_loading_test.cpp distributed/ema_test.cpp)
