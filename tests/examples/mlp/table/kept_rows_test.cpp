// The rows that a survey keeps must encode exactly as those that are read from the file again.

#include <cstdio>

#include "../../../../examples/mlp/row_facts.hpp"
#include "../../../../examples/mlp/table/encoding.hpp"
#include "generated.hpp"

using namespace test;

namespace {

/// Returns all that the encoder gives, or its error. A row's key covers each of its values.
std::string encoding_of(const mlp::TableFile& file, const mlp::Inference& found,
                        const mlp::Survey* survey) {
  try {
    const mlp::EncodedTable table =
        mlp::encode_table(file, found.schema, &found.target, {}, fixed_split(), survey);
    std::string text;
    for (const mlp::EncodedRows& rows : {table.kept, table.held_out}) {
      for (const lockstep::Tensor& part : {rows.inputs, rows.targets.unsqueeze(1).flatten(1)}) {
        for (const std::uint64_t key : mlp::row_keys(part)) text += std::to_string(key) + ' ';
      }
    }
    for (const std::string& note : table.notes) text += note;
    return text;
  } catch (const std::runtime_error& error) {
    return std::string("refused: ") + error.what();
  }
}

/// Checks that every way to encode `content` agrees. Returns whether the file was read only once.
bool is_read_once(const std::string& content, bool regression = false) {
  const TempFolder folder;
  const mlp::TableFile file(folder.write("t.csv", content), {}, {});
  mlp::Inference found = mlp::infer_schema(file, {}, regression, fixed_split());
  const mlp::Survey survey = found.survey;
  found.survey.kept.reset();
  const std::string from_file = encoding_of(file, found, &found.survey);
  CHECK((encoding_of(file, found, &survey) == from_file));
  CHECK((encoding_of(file, found, nullptr) == from_file));
  std::remove(file.path().c_str());
  return encoding_of(file, found, &survey) == from_file;
}

}  // namespace

TEST_CASE("kept rows give the same tensors and notes as the file") {
  const Strings forms{"-0", "1.500", "2e-3", "+7", "NA", "", "1'234.5", "0.12345678901234567"};
  const Rows rows = generated({"a", "b", "day", "car", "y"}, 30'000, [&](int i) {
    const std::string car = i % 97 == 0 ? std::to_string(i) : "m" + std::to_string(i % 7);
    return Strings{noise(i), forms[i % 8], "2024-03-1" + std::to_string(i % 9), car,
                   i % 50 == 0 ? "" : std::to_string(i % 3)};
  });
  CHECK(is_read_once(csv(rows)));
  CHECK(is_read_once(csv(rows), true));
}

TEST_CASE("the file is read again if it has much text, or numbers that were kept with a point") {
  CHECK(!is_read_once(csv(generated({"a", "note", "y"}, 3000, [](int i) {
    return Strings{noise(i), std::string(500, 'x') + std::to_string(i % 5), a_or_b(i)};
  }))));
  const Rows commas = generated({"a", "y"}, 60, [](int i) {
    return Strings{std::to_string(1 + i % 9) + (i % 5 == 0 ? ",5" : ".250"), a_or_b(i)};
  });
  CHECK(!is_read_once(csv(commas, ';')));
}

TEST_CASE("a kept number that is too far out is quoted as the file has it") {
  const Rows rows = generated({"a", "y"}, 60, [](int i) {
    return Strings{std::to_string(i % 7), fixed_split().is_test(i) ? "1.0e30" : noise(i)};
  });
  CHECK(!is_read_once(csv(rows), true));
}
