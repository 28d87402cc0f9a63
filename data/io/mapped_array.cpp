#include <algorithm>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/mapped_file.hpp>
#include <lockstep/data/io/npy_header.hpp>
#include <lockstep/data/mapped_array.hpp>

namespace lockstep {
namespace detail {

/// A mapped file, and where and how it stores its elements.
struct MappedElements {
  explicit MappedElements(const std::filesystem::path& path) : mapped("MappedArray", path) {}

  os::MappedFile mapped;
  NpyHeader header;  ///< A raw file gets the header that it would have as an NPY file.
  std::int64_t offset = 0;
};

void require_equal_lengths(std::span<const std::int64_t> lengths) {
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] != lengths[0])
      fail("[MappedDataset] array {} has {} rows, but array 0 has {}", i, lengths[i], lengths[0]);
  }
}

namespace {

/// Reads a file from its start, and tells how far it has got.
struct CountingSource : ByteSource {
  explicit CountingSource(const os::InputFile& input) : file(input) {}

  std::size_t read(std::span<std::byte> out) override {
    out = out.first(std::min(std::ssize(out), file.size() - position));
    file.read(position, out);
    position += std::ssize(out);
    return out.size();
  }
  std::int64_t size_limit() const override { return file.size(); }

  const os::InputFile& file;
  std::int64_t position = 0;
};

StoredType stored_type_of(data::RawType type) {
  using enum data::RawType;
  switch (type) {
    case UInt8: return std::uint8_t{};
    case UInt16: return std::uint16_t{};
    case UInt32: return std::uint32_t{};
    case Int8: return std::int8_t{};
    case Int16: return std::int16_t{};
    case Int32: return std::int32_t{};
    case Int64: return std::int64_t{};
    case Float16: return Float16Bits{};
    case Float32: return float{};
    case Float64: break;
  }
  return double{};
}

}  // namespace
}  // namespace detail

namespace data {

using namespace detail;

MappedArray::MappedArray(const std::filesystem::path& path) {
  auto elements = std::make_shared<MappedElements>(path);
  const os::InputFile& file = elements->mapped.file();
  if (file.starts_with("\x1f\x8b")) file.refuse("is gzipped, so it cannot be mapped; unpack it");
  if (!file.starts_with("\x93NUMPY") && !file.starts_with("PK"))
    file.refuse("is not an NPY file; if it holds bare elements, give their RawType");
  CountingSource content(file);
  const NpyHeader& header = elements->header = read_npy_header({file}, content);
  shape_ = header.shape;
  if (shape_.empty()) file.refuse("holds a scalar, which has no rows");
  if (header.fortran_order && shape_.size() > 1)
    file.refuse(
        "is in Fortran order, so its rows are scattered; save numpy.ascontiguousarray of it");
  if (stored_bytes(header.type, shape_) != file.size() - content.position)
    file.refuse(message("holds more data than its shape {}", shape_));
  elements->offset = content.position;
  elements_ = std::move(elements);
}

MappedArray::MappedArray(const std::filesystem::path& path, RawType type,
                         const RawFileOptions& options) {
  auto elements = std::make_shared<MappedElements>(path);
  const os::InputFile& file = elements->mapped.file();
  if (options.offset == 0 && file.starts_with("\x93NUMPY"))
    file.refuse("is an NPY file, whose header says its type; open it without a RawType");
  const std::int64_t row_bytes = stored_bytes(stored_type_of(type), options.row_shape).value_or(0);
  if (row_bytes == 0 || options.row_shape.size() == Shape::kMaxDims)
    file.refuse(message("cannot have rows of shape {}", options.row_shape));
  const std::int64_t bytes = file.size() - options.offset;
  if (options.offset < 0 || bytes < 0 || bytes % row_bytes != 0) {
    file.refuse(message("has {} bytes, which are not an offset of {} and whole rows of {} bytes",
                        file.size(), options.offset, row_bytes));
  }
  shape_.push_back(bytes / row_bytes);
  for (const std::int64_t size : options.row_shape) shape_.push_back(size);
  elements->header = {.type = stored_type_of(type), .order = std::endian::little, .shape = shape_};
  elements->offset = options.offset;
  elements_ = std::move(elements);
}

MappedArray MappedArray::slice(std::int64_t start, std::int64_t end) const {
  if (start < 0 || end < start || end > size())
    fail("[MappedArray] {} to {} is not a range of its {} rows", start, end, size());
  MappedArray part = *this;
  part.first_row_ += start;
  part.shape_[0] = end - start;
  return part;
}

Tensor MappedArray::read() const {
  const auto& [mapped, header, offset] = *elements_;
  Shape skipped = shape_;
  skipped[0] = first_row_;
  const std::int64_t start = offset + *stored_bytes(header.type, skipped);
  const Array array = read_array(header.type, header.order, shape_, [&](std::span<std::byte> out) {
    elements_->mapped.read(start, out);
  });
  if (header.is_uint64) require_fits_int64({mapped.file()}, array);
  return wrap(array);
}

TokenDataset::TokenDataset(std::variant<MappedArray, Tensor> tokens, std::int64_t length,
                           const TokenDatasetOptions& options)
    : tokens_(std::move(tokens)), length_(length), stride_(options.stride.value_or(length)) {
  if (length_ < 1 || stride_ < 1)
    fail("[TokenDataset] the length is {} and the stride {}; both must be 1 or more", length_,
         stride_);
  const Shape shape = std::visit([](const auto& all) -> Shape { return all.shape(); }, tokens_);
  if (shape.size() != 1)
    fail("[TokenDataset] the tokens have shape {}; they must have one dimension", shape);
  if (const DType dtype = read(0, 0).dtype(); dtype != DType::Int64 && dtype != DType::UInt8)
    fail("[TokenDataset] the tokens are {}; they must be integers", dtype);
  if (shape[0] <= length_)
    fail("[TokenDataset] {} tokens are too few for a window of {} and its targets", shape[0],
         length_);
  size_ = (shape[0] - 1 - length_) / stride_ + 1;
}

TokenDataset::Sample TokenDataset::get(std::int64_t index) const {
  require_index("TokenDataset", index, size_);
  const Tensor window = read(index * stride_, index * stride_ + length_ + 1).to(DType::Int64);
  // Each gets its own elements, so that masking some targets leaves the inputs as they are.
  return {window.slice(0, 0, length_).clone(), window.slice(0, 1).clone()};
}

Tensor TokenDataset::read(std::int64_t start, std::int64_t end) const {
  if (const auto* in_memory = std::get_if<Tensor>(&tokens_)) return in_memory->slice(0, start, end);
  return std::get<MappedArray>(tokens_).slice(start, end).read();
}

}  // namespace data
}  // namespace lockstep
