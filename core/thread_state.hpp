#pragma once

#include <lockstep/core/non_copyable.hpp>

namespace lockstep::detail {

bool is_main_thread();

/// Holds a `thread_local` value, and never destroys the main thread's. C++ would destroy that
/// before the program's static objects, such as a `dist::Job`, whose destructors still need it.
template <class T>
class ThreadState : NonCopyable {
 public:
  ThreadState() : value_(new T()) {}
  ~ThreadState() {
    if (!is_main_thread()) delete value_;
  }

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  T* value_;
};

}  // namespace lockstep::detail
