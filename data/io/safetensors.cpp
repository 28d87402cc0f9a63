// A safetensors file is the header's length in eight bytes, a JSON header that gives each tensor's
// dtype, shape and byte range, and the elements with no gaps. Everything is little-endian.

#include <mutex>
#include <set>

#include <nlohmann/json.hpp>

#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/io/sharded_safetensors.hpp>

namespace lockstep {
namespace detail {
namespace {

using Json = nlohmann::json;
using data::Metadata;
using Entry = SafetensorsReader::Entry;
using Header = SafetensorsReader::Header;

static_assert(std::endian::native == std::endian::little);

constexpr const char* kMetadataKey = "__metadata__";
constexpr std::int64_t kLengthBytes = 8;
constexpr int kMaxJsonDepth = 8;
constexpr int kMaxEventsInEntry = 200;                  // A tensor of eight dimensions takes 18.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

std::optional<StoredType> type_named(const std::string& name) {
  static const std::map<std::string, StoredType> kTypes{
      {"BOOL", BoolByte{}},     {"U8", std::uint8_t{}},  {"U16", std::uint16_t{}},
      {"U32", std::uint32_t{}}, {"I8", std::int8_t{}},   {"I16", std::int16_t{}},
      {"I32", std::int32_t{}},  {"I64", std::int64_t{}}, {"F16", Float16Bits{}},
      {"BF16", BFloat16{}},     {"F32", float{}},        {"F64", double{}}};
  const auto found = kTypes.find(name);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

const char* name_of(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "BOOL";
    case DType::UInt8: return "U8";
    case DType::Int64: return "I64";
    case DType::BFloat16: return "BF16";
    case DType::Float32: return "F32";
    case DType::Float64: break;
  }
  return "F64";
}

Entry parse_entry(const os::InputFile& file, const std::string& name, const Json& fields) {
  const auto sizes = [&](const char* key) {
    const auto list = fields.find(key);
    const auto is_size = [](const Json& size) {
      return size.is_number_unsigned() && size.get<std::int64_t>() >= 0;
    };
    if (list == fields.end() || !list->is_array() || list->size() > Shape::kMaxDims ||
        !std::all_of(list->begin(), list->end(), is_size)) {
      file.refuse(message("is damaged: the {} of {} is not a list of at most {} sizes", key,
                          quote(name), Shape::kMaxDims));
    }
    return Shape(list->get<std::vector<std::int64_t>>());
  };
  const Shape shape = sizes("shape");
  const Shape range = sizes("data_offsets");
  const auto dtype = fields.find("dtype");
  const std::string type_name =
      dtype != fields.end() && dtype->is_string() ? dtype->get<std::string>() : "";
  const std::optional<StoredType> type = type_named(type_name);
  if (!type) {
    file.refuse(message("holds {} as {}, a dtype that Lockstep cannot represent", quote(name),
                        quote(type_name)));
  }
  if (range.size() != 2 || stored_bytes(*type, shape) != range[1] - range[0]) {
    file.refuse(message("is damaged: {} is {} {}, which does not fill its byte range {}",
                        quote(name), type_name, shape, range));
  }
  return {name, *type, shape, range[0], range[1]};
}

/// Throws unless the byte ranges cover the rest of the file with no gap and no overlap. A header
/// therefore cannot make the reader allocate memory for data that the file does not hold.
void require_exact_cover(const os::InputFile& file, const Header& header) {
  std::vector<const Entry*> by_position;
  by_position.reserve(header.entries.size());
  for (const Entry& entry : header.entries) by_position.push_back(&entry);
  std::ranges::sort(by_position, {}, [](const Entry* e) { return std::pair(e->begin, e->end); });
  std::int64_t covered = 0;
  for (const Entry* entry : by_position) {
    if (entry->begin != covered) {
      file.refuse(
          message("is damaged: {} overlaps another tensor or follows a gap", quote(entry->name)));
    }
    covered = entry->end;
  }
  if (const std::int64_t present = file.size() - header.data_start; covered != present) {
    file.refuse(message("is {}: its tensors take {} bytes, but {} follow the header",
                        covered > present ? "truncated" : "damaged", covered, present));
  }
}

Header read_header(const os::InputFile& file) {
  std::uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes || std::cmp_greater(length, file.size() - kLengthBytes)) {
    file.refuse(
        message("is truncated or is not safetensors: it has {} bytes, and claims a header of {}",
                file.size(), length));
  }
  std::string text(length, ' ');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(text)));
  // The parser would take a zero byte for the end, and ignore what follows it.
  if (text.find('\0') != std::string::npos) {
    file.refuse("is damaged or is not safetensors: its header holds a zero byte");
  }

  Header header{.entries = {}, .metadata = {}, .data_start = kLengthBytes + std::ssize(text)};
  // A callback takes each entry as soon as it is parsed. A parsed JSON object would lose the order
  // of the entries, and would hide a repeated name.
  std::set<std::string> names;
  std::string name;
  int events_in_entry = 0;
  const auto on_event = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using Event = Json::parse_event_t;
    const bool is_object = event != Event::array_start && event != Event::value;
    const bool is_absent_metadata = name == kMetadataKey && parsed.is_null();
    if (depth > kMaxJsonDepth || (depth <= 1 && !is_object && !is_absent_metadata)) {
      file.refuse("is not safetensors: its header is not an object of tensor descriptions");
    }
    // Limit the length of one description. A long one would cost the parser far more memory, and if
    // it is nested far more time, than its size in the file suggests.
    const bool is_metadata_text = name == kMetadataKey && depth == 2 && parsed.is_string();
    if (depth > 1 && !is_metadata_text && ++events_in_entry > kMaxEventsInEntry) {
      file.refuse(message("is damaged: the description of {} is too long", quote(name)));
    }
    if (depth != 1) return true;
    if (event == Event::key) {
      events_in_entry = 0;
      name = parsed.get<std::string>();
      if (!names.insert(name).second) file.refuse(message("names {} twice", quote(name)));
    } else if (event == Event::object_end && name == kMetadataKey) {
      header.metadata = parsed.get<Metadata>();
    } else if (event == Event::object_end) {
      header.entries.push_back(parse_entry(file, name, parsed));
    }
    return event != Event::object_end;  // Returning false lets the parser discard the entry.
  };
  try {
    std::ignore = Json::parse(text, on_event);
  } catch (const Json::exception& error) {
    file.refuse(message("is damaged or is not safetensors: its header gave {}",
                        quote(std::string_view(error.what()).substr(0, 200))));
  }
  require_exact_cover(file, header);
  return header;
}

std::string header_text(const StateDict& tensors, const Metadata& metadata) {
  std::map<std::string, std::array<std::int64_t, 2>> ranges;
  for (std::int64_t position = 0; const auto& [name, tensor] : in_file_order(tensors)) {
    const std::int64_t bytes = whole_bytes(tensor);
    ranges[name] = {position, position + bytes};
    position += bytes;
  }
  std::string text = "{";
  const auto add = [&](const std::string& name, const Json& value) {
    try {
      text += (text.size() > 1 ? "," : "") + Json(name).dump() + ":" + value.dump();
    } catch (const Json::exception&) {
      fail("[save_safetensors] {} holds text that is not UTF-8", quote(name));
    }
  };
  if (!metadata.empty()) add(kMetadataKey, metadata);
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadataKey) fail("[save_safetensors] the format reserves the name {}", name);
    const Shape shape = whole_shape(tensor);
    add(name, {{"dtype", name_of(tensor.dtype())},
               {"shape", std::vector(shape.begin(), shape.end())},
               {"data_offsets", ranges[name]}});
  }
  text += "}";
  return text + std::string((8 - text.size() % 8) % 8, ' ');
}

/// Throws unless one rank can save the tensors by itself. `collective` can save the others.
void require_savable(const char* op, const StateDict& tensors, const char* collective) {
  for (const auto& [name, tensor] : tensors) {
    if (shard_spec_of(tensor))
      fail("[{}] {} is spread over the ranks; call {} on all of them", op, quote(name), collective);
  }
  require_as_kept(op, tensors);
  require_values_to_save(op, tensors);
  check_kernels_of_all_ranks(op);
}

}  // namespace

SafetensorsReader::SafetensorsReader(const char* op, const std::filesystem::path& path)
    : file_(op, path), header_(read_header(file_)) {}

Tensor SafetensorsReader::read(const Entry& entry) const {
  return wrap(read_array(
      entry.type, std::endian::little, entry.shape,
      [&](std::span<std::byte> out) { file_.read(header_.data_start + entry.begin, out); }));
}

std::int64_t whole_bytes(const Tensor& tensor) {
  return product(whole_shape(tensor)) * element_size(tensor.dtype());
}

// The widest dtypes come first, and the header is padded to a multiple of 8 bytes. Every tensor is
// then aligned, which readers that use mmap need.
std::vector<NamedTensor> in_file_order(const StateDict& tensors) {
  std::vector<NamedTensor> entries(tensors.begin(), tensors.end());
  std::ranges::stable_sort(
      entries, {}, [](const NamedTensor& entry) { return -element_size(entry.second.dtype()); });
  return entries;
}

data::Metadata with_format(data::Metadata metadata) {
  metadata.emplace("format", "pt");
  return metadata;
}

void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const Metadata& metadata,
                       const std::function<Array(const Tensor&)>& whole_of) {
  const std::string header = header_text(tensors, metadata);
  const std::uint64_t length = header.size();
  if (length > kMaxHeaderBytes) {
    fail("[save_safetensors] the header would take {} bytes; the format allows {}", length,
         kMaxHeaderBytes);
  }

  os::ReplacingFile file("save_safetensors", path);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(std::as_bytes(std::span(header)));
  for (const auto& [name, tensor] : in_file_order(tensors)) {
    const Array array = whole_of(tensor);
    file.write(kernels::contiguous(kernels::to(array, array.dtype(), Device::cpu())).host_bytes());
  }
  file.commit();
}

}  // namespace detail

namespace data {

using namespace detail;

void save_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                      const Metadata& metadata) {
  constexpr const char* kOp = "save_safetensors";
  require_savable(kOp, tensors, "dist::save_weights");
  write_safetensors(path, tensors, with_format(metadata),
                    [](const Tensor& tensor) { return array_of(kOp, tensor); });
}

void save_sharded_safetensors(const std::filesystem::path& folder, const StateDict& tensors,
                              const ShardedSaveOptions& options) {
  constexpr const char* kOp = "save_sharded_safetensors";
  require_savable(kOp, tensors, "dist::save_sharded_weights");
  const std::vector<StateDict> shards = split_into_shards(kOp, tensors, options.max_shard_size);
  // The folder's lock keeps out other processes, but not the other threads of this one.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  ReplacingShards files(kOp, folder, shards.size());
  for (std::size_t i = 0; i < shards.size(); ++i) {
    write_safetensors(files.path(i), shards[i], with_format(options.metadata),
                      [](const Tensor& tensor) { return array_of(kOp, tensor); });
  }
  files.commit(shards);
}

StateDict load_safetensors(const std::filesystem::path& path) {
  const WeightsReader file("load_safetensors", path);
  StateDict tensors;
  for (const auto& entry : file.entries()) tensors.insert(entry.name, file.read(entry));
  return tensors;
}

Metadata load_safetensors_metadata(const std::filesystem::path& path) {
  return WeightsReader("load_safetensors_metadata", path).metadata();
}

std::map<std::string, Shape> load_safetensors_shapes(const std::filesystem::path& path) {
  const WeightsReader file("load_safetensors_shapes", path);
  std::map<std::string, Shape> shapes;
  for (const auto& entry : file.entries()) shapes[entry.name] = entry.shape;
  return shapes;
}

}  // namespace data
}  // namespace lockstep
