#pragma once

#include <system_error>

#include <pthread.h>

namespace lockstep::detail::cpu {

/// Returns the calling thread's own uninitialised `Room`, which is working memory for a kernel.
///
/// It is on the heap, because it would overflow a small stack. A `thread_local` does not own it,
/// since that would be destroyed before static objects, whose destructors may still run an op.
template <class Room>
Room& room_of_this_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    const int error =
        pthread_key_create(&made, [](void* room) { delete static_cast<Room*>(room); });
    if (error != 0) throw std::system_error(error, std::generic_category(), "pthread_key_create");
    return made;
  }();
  auto* room = static_cast<Room*>(pthread_getspecific(key));
  if (room == nullptr) {
    room = new Room;
    pthread_setspecific(key, room);
  }
  return *room;
}

}  // namespace lockstep::detail::cpu
