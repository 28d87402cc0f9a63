// How a saved model reads the files that come after its training file.

#include "generated.hpp"

using namespace test;

namespace {

/// Saves a model with its initial weights, which are enough to tell different inputs apart.
void save_untrained(const Trainer& trainer, const std::string& content, Strings flags = {}) {
  flags.emplace_back("--max-steps=0");
  trainer.weights(content, flags);
}

std::string predictions(const Trainer& trainer, const std::string& content) {
  const Outcome outcome = trainer.predict(content);
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  return outcome.out.text;
}

}  // namespace

TEST_CASE("the training file's decimal mark and order of dates settle a later file") {
  const Trainer trainer;
  const Rows rows = generated({"price", "day", "y"}, 60, [](int i) {
    return Strings{std::to_string(1 + i % 9) + ".250,5",
                   "3/" + std::to_string(1 + i * 5 % 28) + "/2024", a_or_b(i)};
  });
  save_untrained(trainer, as_spreadsheet(rows, '\t'));
  const std::string expected = predictions(trainer, "price,day\n7250,2024-03-04\n");
  CHECK(predictions(trainer, "price\tday\n7.250\t03/04/2024\n") == expected);
  CHECK(predictions(trainer, "price,day\n7250.0,04.03.2024\n") == expected);
  CHECK(predictions(trainer, "price,day\n7.25,2024-03-04\n") != expected);
}

TEST_CASE("a later file's other columns count only if they differ from the training file's") {
  const Trainer trainer;
  const Rows rows = generated({"a", "b", "y"}, 60, [](int i) {
    return Strings{std::to_string(100 * i) + ",5", noise(i), a_or_b(i)};
  });
  save_untrained(trainer, csv(rows, '\t'));
  CHECK(predictions(trainer, "a\tb\n1.250\t2.5\n") == predictions(trainer, "a\tb\n1250\t2.5\n"));
  CHECK(predictions(trainer, "a\tb\n1.5\t9,000\n") == predictions(trainer, "a\tb\n1.5\t9000\n"));
  check_refused(trainer.predict("a;b\n1;2.500\n"), "--decimal");
}

TEST_CASE("a model that was trained without a header keeps a later file's first row") {
  const Trainer trainer;
  const Strings colours{"red", "green", "blue"};
  save_untrained(trainer,
                 csv(generated({}, 60,
                               [&](int i) {
                                 return Strings{colours[i % 3], i % 4 < 2 ? "small" : "large",
                                                a_or_b(i)};
                               })),
                 {"--header=no"});
  CHECK(Text{predictions(trainer, "red,small\ngreen,large\nblue,large\n")}.lines().size() == 4);
}

TEST_CASE("a header of numbers, --missing, None and omitted cells carry over to a later file") {
  const Trainer trainer;
  save_untrained(trainer,
                 csv(generated({"2019", "2020", "2021"}, 40,
                               [](int i) {
                                 return Strings{i % 9 == 0 ? "-1" : noise(i), noise(i * i),
                                                std::to_string(i % 2)};
                               })),
                 {"--header=yes", "--missing=-1"});
  const std::string expected = predictions(trainer, "2019,2020\n,5\n");
  CHECK(Text{expected}.lines().size() == 2);
  CHECK(predictions(trainer, "2020,2019\n5,-1\n") == expected);

  save_untrained(trainer,
                 csv(generated({"y", "at", "x", "z"}, 40,
                               [](int i) {
                                 Strings row{a_or_b(i), std::to_string(i % 24) + ":30",
                                             i % 5 == 0 ? "None" : noise(i)};
                                 if (i % 3 == 0) row.push_back(noise(i * i));
                                 return row;
                               })),
                 {"--label=y"});
  const std::string evening = predictions(trainer, "at,x,z\n18:00,,\n");
  CHECK(predictions(trainer, "at,x,z\n6:00 PM,None\n") == evening);
  CHECK(predictions(trainer, "at,x,z\n06:00,,\n") != evening);
}

TEST_CASE("--missing with no words makes NA a class") {
  const Trainer trainer;
  const std::string table = csv(
      generated({"x", "y"}, 40, [](int i) { return Strings{noise(i), i % 2 == 0 ? "NA" : "EU"}; }));
  CHECK(trainer.train(table, {"--missing", "", "--max-steps=0"}).out ==
        has("2 classes: 'EU', 'NA'"));
}

TEST_CASE("a later file of one column is not split at its spaces") {
  const Trainer trainer;
  const Strings cities{"New York", "Los Angeles", "San Diego"};
  save_untrained(trainer, csv(generated({"city", "y"}, 60,
                                        [&](int i) { return Strings{cities[i % 3], a_or_b(i)}; })));
  CHECK(predictions(trainer, "city\nNew York\nSan Diego\n") ==
        predictions(trainer, "city,y\nNew York,\nSan Diego,\n"));
}

TEST_CASE("a file to predict on that is not of the training kind is refused, with the column") {
  const Trainer trainer;
  const Strings header{"x", "soil", "seldom", "y"};
  const Strings soils{"clay", "sand", "peat"};
  save_untrained(trainer, csv(generated(header, 60, [&](int i) {
                   return Strings{noise(i), soils[i % 3], i % 4 == 0 ? noise(i) : "", a_or_b(i)};
                 })));
  const auto predict = [&](const std::string& x, int unknown_rows) {
    return trainer.predict(csv(generated(header, 10, [&](int i) {
      return Strings{x, i < unknown_rows ? "Ton" : "clay", "", "a"};
    })));
  };
  CHECK(predict("1", 5).code == 0);
  check_refused(predict("1", 6),
                "column 'soil' has a category that no training row has in 6 of 10");
  check_refused(predict("NA", 0), "column 'x' is empty");
}
