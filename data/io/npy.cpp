// NumPy's files. An NPY file holds one array, and an NPZ file is a zip archive of NPY files.

#include <set>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/io/npy_header.hpp>
#include <lockstep/data/io/zip_archive.hpp>
#include <lockstep/data/npy.hpp>

namespace lockstep::data {

using namespace detail;

namespace {

static_assert(std::endian::native == std::endian::little);

Tensor read_tensor(const FileOrMember& input, ByteSource& content) {
  const NpyHeader header = read_npy_header(input, content);
  const Shape& shape = header.shape;
  const Array array = read_remaining_array(input, content, header.type, header.order, shape);
  if (header.is_uint64) require_fits_int64(input, array);
  if (!header.fortran_order) return wrap(array);

  // In Fortran order, the first dimension has stride 1. View the elements that way, then copy them.
  Layout layout{shape, {}};
  std::int64_t stride = 1;
  for (const std::int64_t size : shape) {
    layout.strides.push_back(stride);
    stride *= std::max<std::int64_t>(size, 1);
  }
  return wrap(kernels::contiguous(array.with_layout(layout)));
}

std::string array_name(const ZipArchive::Member& member) {
  constexpr std::string_view kSuffix = ".npy";
  const std::string& name = member.input.member;
  return name.ends_with(kSuffix) ? name.substr(0, name.size() - kSuffix.size()) : name;
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  const os::InputFile file("load_npy", path);
  return read_tensor({file}, *open_content(file));
}

StateDict load_npz(const std::filesystem::path& path) {
  const os::InputFile file("load_npz", path);
  ZipArchive archive(file);
  // Check all the headers first, so that a bad member is found before any tensor is allocated.
  std::set<std::string> names;
  for (const ZipArchive::Member& member : archive.members()) {
    const std::string name = array_name(member);
    if (!names.insert(name).second) file.refuse(message("names {} twice", quote(name)));
    read_npy_header(member.input, *archive.open(member));
  }
  StateDict tensors;
  for (const ZipArchive::Member& member : archive.members()) {
    tensors.insert(array_name(member), read_tensor(member.input, *archive.open(member)));
  }
  return tensors;
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Array& array = array_of("save_npy", tensor);
  check_kernels_of_all_ranks("save_npy");
  require_values_to_save("save_npy", {{path.filename().string(), tensor}});
  // NumPy has no bfloat16. float32 holds every bfloat16 value exactly.
  const DType dtype = element_size(array.dtype()) == 2 ? DType::Float32 : array.dtype();
  const std::string header = npy_header_bytes(dtype, array.shape());
  os::ReplacingFile file("save_npy", path);
  file.write(std::as_bytes(std::span(header)));
  file.write(kernels::contiguous(kernels::to(array, dtype, Device::cpu())).host_bytes());
  file.commit();
}

}  // namespace lockstep::data
