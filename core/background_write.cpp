#include <algorithm>
#include <vector>

#include <lockstep/core/background_write.hpp>
#include <lockstep/core/thread_state.hpp>

namespace lockstep::detail {
namespace {

struct BackgroundWrite : NonCopyable {
  BackgroundWrite(Array array, std::function<void()> waiting)
      : target(std::move(array)), wait(std::move(waiting)) {
    target.storage().count_background_writes(1);
  }
  ~BackgroundWrite() { target.storage().count_background_writes(-1); }

  Array target;
  std::function<void()> wait;
};

thread_local const ThreadState<std::vector<std::weak_ptr<const BackgroundWrite>>> background_writes;
thread_local int ignoring_scopes = 0;

/// Returns the first and the last column that a view can reach, if its storage is seen as rows of
/// `width` elements.
std::pair<std::int64_t, std::int64_t> columns_reached(const Layout& view, std::int64_t width) {
  const std::int64_t first = view.offset % width;
  std::int64_t last = first;
  for (std::size_t d = 0; d < view.shape.size(); ++d)
    last += (view.shape[d] - 1) * (view.strides[d] % width);
  if (last >= width) return {0, width - 1};
  return {first, last};
}

/// Unlike `Array::may_overlap`, this tells the columns of a matrix apart. A rank may receive into
/// one column while it works on another, and a needless wait could deadlock it.
bool may_share_elements(const Array& a, const Array& b) {
  if (a.dtype() != b.dtype() || &a.storage() != &b.storage())
    return a.as_bytes().may_overlap(b.as_bytes());
  return a.may_overlap(b) && std::ranges::none_of(a.strides(), [&](std::int64_t width) {
           if (width == 0) return false;
           const auto [a_first, a_last] = columns_reached(a.layout(), width);
           const auto [b_first, b_last] = columns_reached(b.layout(), width);
           return a_last < b_first || b_last < a_first;
         });
}

}  // namespace

std::shared_ptr<const void> begin_background_write(const Array& target,
                                                   std::function<void()> wait) {
  std::erase_if(*background_writes, [](const auto& write) { return write.expired(); });
  auto write = std::make_shared<const BackgroundWrite>(target, std::move(wait));
  background_writes->push_back(write);
  return write;
}

void Array::wait_for_overlapping_writes() const {
  if (ignoring_scopes > 0) return;
  for (const auto& entry : *background_writes) {
    const auto write = entry.lock();
    if (write && may_share_elements(write->target, *this)) write->wait();
  }
}

IgnoreBackgroundWrites::IgnoreBackgroundWrites() { ++ignoring_scopes; }
IgnoreBackgroundWrites::~IgnoreBackgroundWrites() { --ignoring_scopes; }

}  // namespace lockstep::detail
