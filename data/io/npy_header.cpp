#include <charconv>
#include <set>
#include <string_view>

#include <lockstep/core/message.hpp>
#include <lockstep/data/io/npy_header.hpp>

namespace lockstep::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::int64_t kMaxNpyHeaderBytes = 1 << 20;

std::optional<StoredType> type_for_code(std::string_view code) {
  static constexpr std::pair<std::string_view, StoredType> kTypes[]{
      {"b1", BoolByte{}},      {"u1", std::uint8_t{}}, {"u2", std::uint16_t{}},
      {"u4", std::uint32_t{}}, {"u8", std::int64_t{}}, {"i1", std::int8_t{}},
      {"i2", std::int16_t{}},  {"i4", std::int32_t{}}, {"i8", std::int64_t{}},
      {"f2", Float16Bits{}},   {"f4", float{}},        {"f8", double{}}};
  for (const auto& [known, type] : kTypes) {
    if (code == known) return type;
  }
  return std::nullopt;
}

const char* kind_of_elements(std::string_view code) {
  switch (code.empty() ? '\0' : code[0]) {
    case 'O': return "Python objects";
    case 'S':
    case 'U': return "strings";
    case 'c': return "complex numbers";
    case 'M':
    case 'm': return "dates or durations";
    case 'V': return "raw bytes";
    case 'f': return "extended-precision floats";
    default: return "elements of an unknown type";
  }
}

/// Parses the few kinds of Python literal that a header can contain. It evaluates no code.
class HeaderParser {
 public:
  HeaderParser(const FileOrMember& input, std::string_view text) : input_(input), rest_(text) {}

  NpyHeader parse() {
    std::set<std::string_view> keys;
    list("{", "}", [&] {
      const std::string_view key = string();
      if (!keys.insert(key).second) input_.refuse(message("gives its {} twice", quote(key)));
      expect(":");
      value_of(key);
    });
    skip_spaces();
    if (!rest_.empty()) refuse_expecting("its end");
    for (const char* key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key))
        input_.refuse(message("is damaged: its header lacks {}", quote(key)));
    }
    return header_;
  }

 private:
  void value_of(std::string_view key) {
    if (key == "descr") {
      description();
    } else if (key == "fortran_order") {
      header_.fortran_order = accept("True");
      if (!header_.fortran_order && !accept("False")) refuse_expecting("True or False");
    } else if (key == "shape") {
      list("(", ")", [&] { size(); });
    } else {
      input_.refuse(message("is damaged: its header has the unknown key {}", excerpt(key)));
    }
  }

  void description() {
    if (accept("[")) {
      input_.refuse("holds a structured array, which a tensor cannot; save its fields one by one");
    }
    const std::string_view text = string();
    const std::string_view code = text.substr(text.find_first_of("<>|=") == 0 ? 1 : 0);
    const std::optional<StoredType> type = type_for_code(code);
    if (!type) {
      input_.refuse(
          message("holds {} ({}); only booleans, integers and floats of up to 64 bits "
                  "can be read",
                  kind_of_elements(code), excerpt(text)));
    }
    header_.type = *type;
    header_.is_uint64 = code == "u8";
    header_.order = text.starts_with('>') ? std::endian::big : std::endian::little;
  }

  void size() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) refuse_expecting("a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote an L after a long integer.
    if (header_.shape.size() == Shape::kMaxDims) {
      input_.refuse(message("has more than {} dimensions, a tensor's most", Shape::kMaxDims));
    }
    header_.shape.push_back(value);
  }

  /// Parses a comma-separated list between brackets, and calls `item` to parse each element. A
  /// comma may follow the last element.
  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    skip_spaces();
    const bool opens = rest_.starts_with('\'') || rest_.starts_with('"');
    const std::size_t close = opens ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (close == std::string_view::npos) refuse_expecting("a string");
    const std::string_view text = rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    return text;
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse_expecting(quote(token));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  static std::string excerpt(std::string_view text) { return quote(text.substr(0, 24)); }

  [[noreturn]] void refuse_expecting(const std::string& wanted) const {
    input_.refuse(message("is damaged: its header has {} in place of {}", excerpt(rest_), wanted));
  }

  const FileOrMember& input_;
  std::string_view rest_;
  NpyHeader header_;
};

}  // namespace

NpyHeader read_npy_header(const FileOrMember& input, ByteSource& content) {
  std::int64_t position = 0;
  const auto take = [&](std::int64_t count) {
    const auto refuse = [&] { input.refuse("is truncated: it ends inside its NPY header"); };
    if (count > content.size_limit() - position) refuse();
    std::string bytes(count, '\0');
    if (content.read(std::as_writable_bytes(std::span(bytes))) != bytes.size()) refuse();
    position += count;
    return bytes;
  };
  const auto take_number = [&](int bytes) {
    std::int64_t value = 0;
    for (int i = 0; i < bytes; ++i) value |= std::int64_t{std::uint8_t(take(1)[0])} << 8 * i;
    return value;
  };

  if (const std::string start = take(kMagic.size()); start != kMagic) {
    input.refuse(start.starts_with("PK") ? "is a zip archive, not an NPY file; try load_npz"
                                         : "is not an NPY file");
  }
  const std::int64_t major = take_number(1);
  const std::int64_t minor = take_number(1);
  if (major < 1 || major > 3 || minor != 0) {
    input.refuse(message("is NPY version {}.{}; 1.0, 2.0 and 3.0 can be read", major, minor));
  }
  const std::int64_t length = take_number(major == 1 ? 2 : 4);
  if (length > kMaxNpyHeaderBytes) {
    input.refuse(
        message("claims a header of {} bytes; the limit is {}", length, kMaxNpyHeaderBytes));
  }
  const std::string text = take(length);
  const NpyHeader header = HeaderParser(input, text).parse();
  require_room(input, content.size_limit() - position, header.type, header.shape);
  return header;
}

void require_fits_int64(const FileOrMember& input, const Array& array) {
  for (const std::int64_t value : std::span(array.data<std::int64_t>(), array.numel())) {
    if (value < 0) input.refuse("holds a uint64 value that is too large for int64");
  }
}

std::string npy_header_bytes(DType dtype, const Shape& shape) {
  const std::int64_t width = element_size(dtype);
  const char kind = is_floating_point(dtype) ? 'f'
                    : dtype == DType::Bool   ? 'b'
                    : dtype == DType::UInt8  ? 'u'
                                             : 'i';
  std::string sizes;
  for (const std::int64_t size : shape) sizes += message("{}{}", sizes.empty() ? "" : ", ", size);
  std::string text =
      message("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
              width == 1 ? '|' : '<', kind, width, sizes, shape.size() == 1 ? "," : "");
  // Pad the header with spaces, so that the elements are aligned for readers that use mmap.
  constexpr std::size_t kAlignment = 64;
  constexpr std::size_t kStartBytes = kMagic.size() + 4;
  text.append(kAlignment - 1 - (kStartBytes + text.size()) % kAlignment, ' ') += '\n';
  const std::string version_and_length{1, 0, static_cast<char>(text.size() & 0xff),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace lockstep::detail
