#include <filesystem>
#include <sstream>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/exception_text.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>

namespace lockstep::detail {

std::vector<std::string> gather_text(const std::string& text, const dist::ProcessGroup& world) {
  const auto lengths = world.all_gather(tensor({std::ssize(text)})).to_vector<std::int64_t>();
  const auto bytes = world.all_gather(tensor(std::vector<std::uint8_t>(text.begin(), text.end())))
                         .to_vector<std::uint8_t>();
  std::vector<std::string> texts;
  for (auto start = bytes.begin(); const std::int64_t length : lengths) {
    texts.emplace_back(start, start + length);
    start += length;
  }
  return texts;
}

std::optional<Difference> first_difference(const std::string& lines,
                                           const dist::ProcessGroup& world) {
  const std::vector<std::string> texts = gather_text(lines, world);
  for (int rank = 1; rank < world.size(); ++rank) {
    if (texts[rank] == texts[0]) continue;
    std::istringstream first(texts[0]);
    std::istringstream other(texts[rank]);
    Difference found{rank, "", ""};
    while (found.of_rank_0 == found.of_other && (first || other)) {
      if (!std::getline(first, found.of_rank_0)) found.of_rank_0 = "nothing more";
      if (!std::getline(other, found.of_other)) found.of_other = "nothing more";
    }
    return found;
  }
  return std::nullopt;
}

void named_barrier(const dist::ProcessGroup& world, std::string_view call_name,
                   const std::source_location& site) {
  CollectiveDesc desc(
      CollectiveDesc::Kind::Barrier, {},
      message("{} at {}:{}", call_name, std::filesystem::path(site.file_name()).filename().string(),
              site.line()));
  for (const char character : call_name) desc.tag = mix(desc.tag, character);
  GroupAccess::group(world).start_barrier(desc).wait();
}

void sum_in_place(const Tensor& values, const char* purpose, const dist::ProcessGroup& world) {
  GroupAccess::group(world).run_in_place(
      {CollectiveDesc::Kind::AllReduce, array_of("all_reduce", values), purpose}, values);
}

std::vector<double> sum_on_hosts(const std::vector<double>& numbers, const char* purpose,
                                 std::uint64_t tag, const dist::ProcessGroup& world) {
  if (world.size() == 1) return numbers;
  const Tensor sums = tensor(numbers);
  CollectiveDesc desc(CollectiveDesc::Kind::AllReduce, array_of("all_reduce", sums), purpose);
  desc.tag = tag;
  desc.batch = current_training_batch(world.size());
  GroupAccess::group(world).run_in_place(desc, sums);
  return sums.to_vector<double>();
}

Tensor broadcast_any(const Tensor& source, int root, const dist::ProcessGroup& world) {
  std::vector<std::int64_t> shape_and_dtype;
  if (world.rank() == root) {
    const Shape shape = source.shape();
    shape_and_dtype.assign(shape.begin(), shape.end());
    shape_and_dtype.push_back(static_cast<std::int64_t>(source.dtype()));
  }
  shape_and_dtype = world.all_gather(tensor(shape_and_dtype, {std::ssize(shape_and_dtype)}))
                        .to_vector<std::int64_t>();
  const auto dtype = static_cast<DType>(shape_and_dtype.back());
  shape_and_dtype.pop_back();
  Tensor result = world.rank() == root ? source.detach().to(Device::cpu())
                                       : zeros(shape_and_dtype, {.dtype = dtype});
  world.broadcast(result, root);
  return result;
}

void all_or_none(const dist::ProcessGroup& world, const std::function<void()>& work) {
  std::string problem;
  try {
    work();
  } catch (const std::exception& error) {
    problem = *error.what() != '\0' ? text_of(std::current_exception())
                                    : "an exception without a message";
  }
  for (const std::string& text : gather_text(problem, world)) {
    if (!text.empty()) throw Error(text);
  }
}

}  // namespace lockstep::detail
