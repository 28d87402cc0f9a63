# Adds the image readers to the library, with a stub for their decoders in a build without libjpeg
# and libpng. They are a group of their own, so a program that reads no images links none of them.

option(LOCKSTEP_USE_PICTURES "Read JPEG and PNG files, if libjpeg and libpng are found" ON)

if(LOCKSTEP_USE_PICTURES)
  find_package(LockstepPictures)
endif()
lockstep_add_source_group(lockstep-common images data/images/image.cpp data/images/image_folder.cpp)
if(LockstepPictures_FOUND)
  lockstep_add_source_group(lockstep-common images data/images/jpeg.cpp data/images/png.cpp)
  list(APPEND LOCKSTEP_LIBRARIES lockstep::jpeg lockstep::png)
  target_include_directories(lockstep-common SYSTEM PRIVATE ${LOCKSTEP_jpeg_DIR} ${LOCKSTEP_png_DIR})
else()
  message(STATUS "Building without libjpeg and libpng: images cannot be read.")
  target_sources(lockstep-common PRIVATE data/images/no_decoders.cpp)
endif()
