#include <lockstep/core/message.hpp>
#include <lockstep/data/stream_dataset.hpp>

namespace lockstep::detail {

void refuse_to_resume_stream() {
  fail(
      "[StreamDataset] this stream cannot be resumed, so a restored run would repeat or miss "
      "samples; override its state_dict and load_state_dict");
}

}  // namespace lockstep::detail
