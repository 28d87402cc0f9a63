#include "shared_data.hpp"

#include <algorithm>
#include <filesystem>

#include <sys/stat.h>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/distributed/host_data.hpp>

#include "model_file.hpp"

namespace mlp {
namespace {

using namespace lockstep;

// Every field of `Data` must pass through `pack` and `unpack`.

dist::HostData pack(const Data& data) {
  dist::HostData packed{{{"train inputs", data.train.inputs()},
                         {"train targets", data.train.targets()},
                         {"test inputs", data.test.inputs()},
                         {"test targets", data.test.targets()}},
                        {{"description", data.description}, {"spec", to_json(data.spec)}}};
  for (std::size_t i = 0; i < data.notes.size(); ++i)
    packed.metadata[concat("note ", i)] = data.notes[i];
  return packed;
}

Data unpack(const dist::HostData& packed) {
  const auto& [tensors, texts] = packed;
  Data data{.description = texts.at("description"),
            .train = {tensors.at("train inputs"), tensors.at("train targets")},
            .test = {tensors.at("test inputs"), tensors.at("test targets")},
            .spec = spec_from_json(texts.at("spec")),
            .notes = {}};
  for (int i = 0; texts.contains(concat("note ", i)); ++i)
    data.notes.push_back(texts.at(concat("note ", i)));
  return data;
}

Tensor bytes_of(const std::string& text) {
  return tensor(std::vector<std::uint8_t>(text.begin(), text.end()));
}

/// Covers the samples and the spec. The other texts name files, whose paths may differ by host.
std::string fingerprint_of(const dist::HostData& packed) {
  std::string fingerprint = concat(checksum(bytes_of(packed.metadata.at("spec"))));
  for (const NamedTensor& entry : packed.tensors)
    fingerprint += concat(' ', checksum(entry.second));
  return fingerprint;
}

/// Returns every rank's `line`, which must not hold a line break, in rank order.
std::vector<std::string> gather_lines(const std::string& line, const dist::ProcessGroup& world) {
  const auto bytes = world.all_gather(bytes_of(line + '\n')).to_vector<std::uint8_t>();
  std::istringstream text(std::string(bytes.begin(), bytes.end()));
  std::vector<std::string> lines(world.size());
  for (std::string& of_rank : lines) std::getline(text, of_rank);
  return lines;
}

void require_same_data(const std::string& fingerprint, const std::vector<std::string>& files,
                       const dist::ProcessGroup& world) {
  const std::vector<std::string> fingerprints = gather_lines(fingerprint, world);
  const auto other = std::ranges::find_if(
      fingerprints, [&](const std::string& of_rank) { return of_rank != fingerprints[0]; });
  if (other == fingerprints.end()) return;
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const std::string& file : files) {
    std::error_code error;
    const std::filesystem::path whole = std::filesystem::canonical(file, error);
    names.push_back(in_quotes(error ? file : whole.string()));
  }
  const std::vector<std::string> all = gather_lines(common::joined(names, " with "), world);
  const auto rank = other - fingerprints.begin();
  throw std::runtime_error(concat("the ranks hold different data: rank 0 has read ", all[0],
                                  ", and rank ", rank, " has read ", all[rank],
                                  "; give every rank the same flags, and files that are equal"));
}

}  // namespace

Data load_shared_data(const DataSource& source, const Flags& flags, const std::string& command_line,
                      const dist::ProcessGroup& world) {
  std::vector<std::string> files{source.path, flags.test_data, flags.load};
  std::erase(files, "");
  // Equal paths are not enough, since ranks that were started by hand may be in different folders.
  std::string key = command_line;
  for (const std::string& file : files) {
    if (struct stat status = {}; stat(file.c_str(), &status) == 0)
      key += concat('\n', status.st_dev, ':', status.st_ino);
  }

  const dist::HostData shared = dist::load_once_per_host(world, key, [&] {
    std::optional<ModelSpec> stored;
    if (!flags.load.empty()) stored = load_spec(flags.load);
    dist::HostData packed = pack(load_data(source, flags, stored ? &*stored : nullptr));
    if (world.size() > 1) packed.metadata["fingerprint"] = fingerprint_of(packed);
    return packed;
  });
  if (world.size() > 1) require_same_data(shared.metadata.at("fingerprint"), files, world);
  return unpack(shared);
}

}  // namespace mlp
