// An NPZ file is a zip archive of NPY files, one for each name.

#include <set>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/io/npy_header.hpp>
#include <lockstep/data/io/zip.hpp>
#include <lockstep/data/npy.hpp>

namespace lockstep::data {

using namespace detail;

namespace {

static_assert(std::endian::native == std::endian::little);

Tensor read_tensor(const FilePart& part, ByteSource& content) {
  const NpyHeader header = read_npy_header(part, content);
  const Shape& shape = header.shape;
  const Array array = read_remaining_array(part, content, header.type, header.order, shape);
  if (header.is_uint64 && std::ranges::any_of(std::span(array.data<std::int64_t>(), array.numel()),
                                              [](std::int64_t value) { return value < 0; })) {
    part.refuse("holds a uint64 value that is too large for int64");
  }
  if (!header.fortran_order) return wrap(array);

  // In Fortran order the first dimension is the fastest.
  Layout layout{shape, {}};
  std::int64_t stride = 1;
  for (const std::int64_t size : shape) {
    layout.strides.push_back(stride);
    stride *= std::max<std::int64_t>(size, 1);
  }
  return wrap(kernels::contiguous(array.with_layout(layout)));
}

std::string array_name(const ZipMember& member) {
  constexpr std::string_view kSuffix = ".npy";
  const std::string& name = member.part.member;
  return name.ends_with(kSuffix) ? name.substr(0, name.size() - kSuffix.size()) : name;
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  const os::InputFile file("load_npy", path);
  return read_tensor({file}, *open_content(file));
}

StateDict load_npz(const std::filesystem::path& path) {
  const os::InputFile file("load_npz", path);
  const std::vector<ZipMember> members = list_zip(file);
  // All headers first, so that a member that cannot be read is found before the others are loaded.
  std::set<std::string> names;
  for (const ZipMember& member : members) {
    const std::string name = array_name(member);
    if (!names.insert(name).second) file.refuse(message("names {} twice", quote(name)));
    read_npy_header(member.part, *open_member(member));
  }
  StateDict tensors;
  for (const ZipMember& member : members) {
    tensors.insert(array_name(member), read_tensor(member.part, *open_member(member)));
  }
  return tensors;
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Array& array = array_of("save_npy", tensor);
  check_kernels_of_all_ranks("save_npy");
  // NumPy has no bfloat16, and float32 holds it exactly.
  const DType dtype = element_size(array.dtype()) == 2 ? DType::Float32 : array.dtype();
  const std::string header = npy_header_bytes(dtype, array.shape());
  os::ReplacingFile file("save_npy", path);
  file.write(std::as_bytes(std::span(header)));
  file.write(kernels::contiguous(kernels::to(array, dtype, Device::cpu())).host_bytes());
  file.commit();
}

}  // namespace lockstep::data
