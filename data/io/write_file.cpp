#include <lockstep/core/os/file.hpp>
#include <lockstep/data/write_file.hpp>

namespace lockstep::data {

void write_file(const std::filesystem::path& path, std::string_view contents) {
  detail::os::ReplacingFile file("write_file", path);
  file.write(std::as_bytes(std::span(contents)));
  file.commit();
}

}  // namespace lockstep::data
