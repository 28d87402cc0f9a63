#include <cerrno>
#include <cstring>
#include <new>
#include <string_view>
#include <system_error>

#include <lockstep/core/exception_text.hpp>

namespace lockstep::detail {

const char* text_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::bad_alloc&) {
    return "out of memory";
  } catch (const std::system_error& known) {
    // `std::thread` throws EAGAIN, with no text of its own, if it cannot start.
    const bool is_bare = std::string_view(known.what()) == std::strerror(EAGAIN);
    return is_bare ? "out of memory, or at the limit on threads" : known.what();
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace lockstep::detail
