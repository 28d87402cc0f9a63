#include <bit>
#include <cerrno>
#include <chrono>
#include <fstream>

#include <nlohmann/json.hpp>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/summary_writer.hpp>
#include <lockstep/data/tensorboard/events.hpp>

namespace lockstep {
namespace detail {
namespace {

/// Returns the checksum of TensorFlow's records, which is CRC-32C, rotated and offset.
std::uint32_t record_checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

template <class T>
std::string bytes_of_number(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::chrono::nanoseconds time_since_1970() {
  return std::chrono::system_clock::now().time_since_epoch();
}
double wall_time() { return std::chrono::duration<double>(time_since_1970()).count(); }

}  // namespace

/// A file of records. Each is a length, its checksum, a message, and the message's checksum.
class EventFile {
 public:
  explicit EventFile(const std::filesystem::path& folder) {
    // TensorBoard reads the files in the order of their names.
    constexpr std::int64_t kInSecond = 1'000'000'000;
    const std::int64_t now = time_since_1970().count();
    path_ = folder / message("events.out.tfevents.{}.{:09}", now / kInSecond, now % kInSecond);
    stream_.open(path_, std::ios::binary | std::ios::app);
    append(version_event(wall_time()));
  }

  void append(const std::string& event) {
    const std::string length = bytes_of_number<std::uint64_t>(event.size());
    stream_ << length << bytes_of_number(record_checksum(length)) << event
            << bytes_of_number(record_checksum(event)) << std::flush;
    if (stream_) return;
    fail("[SummaryWriter] cannot write {}: {}", quote(path_.string()),
         std::generic_category().message(errno));
  }

 private:
  std::filesystem::path path_;
  std::ofstream stream_;
};

}  // namespace detail

using namespace detail;

SummaryWriter::SummaryWriter(std::filesystem::path folder, const SummaryWriterOptions& options)
    : folder_(std::move(folder)), options_(options), is_on_rank_0_(thread_role().rank == 0) {
  require_event_support();
  std::error_code error;
  if (is_on_rank_0_) std::filesystem::create_directories(folder_, error);
  if (error) fail("[SummaryWriter] cannot create {}: {}", quote(folder_.string()), error.message());
}

void SummaryWriter::add_scalar(const std::string& tag, const TensorOrScalar& value,
                               std::int64_t step) {
  if (tag.empty()) fail("[SummaryWriter] the tag is empty");
  try {
    static_cast<void>(nlohmann::json(tag).dump());  // This throws unless the text is UTF-8.
  } catch (const nlohmann::json::exception&) {
    fail("[SummaryWriter] the tag {} is not UTF-8", quote(tag));
  }
  const Tensor* tensor = TensorAccess::tensor(value);
  if (tensor != nullptr && array_of("SummaryWriter", *tensor).numel() != 1)
    fail("[SummaryWriter] {} has shape {}; it must be one element", quote(tag), tensor->shape());
  // A writer that was made before the job began learns its rank only now.
  if (!is_on_rank_0_ || thread_role().rank != 0) return;

  if (!file_) {
    file_ = std::make_shared<EventFile>(folder_);
    if (options_.purge_step) file_->append(restart_event(wall_time(), *options_.purge_step));
  }
  const double number = tensor != nullptr ? tensor->item() : TensorAccess::number(value).real();
  file_->append(scalar_event(wall_time(), step, tag, static_cast<float>(number)));
}

}  // namespace lockstep
