// Stores a ModelSpec as JSON in a model file. docs/trainer.md describes the format.
//
// To extend the format, add a field and read it with a default. Raise kVersion only for a change
// that an older release would misread, and go on reading the earlier versions.

#include "model_file.hpp"

#include <algorithm>
#include <array>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/distributed/weights.hpp>

#include "table/conventions_json.hpp"
#include "table/text.hpp"

namespace mlp {
namespace {

using namespace lockstep;
using nlohmann::json;
using Kind = Column::Kind;

constexpr const char* kMetadataKey = "lockstep-mlp";
constexpr int kVersion = 2;
constexpr std::array kKindNames{"unused", "number", "date", "category", "time"};

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

json write_column(const Column& column) {
  json stored{{"name", column.name}, {"kind", kKindNames[static_cast<int>(column.kind)]}};
  if (column.kind == Kind::Category) {
    stored["categories"] = column.categories;
  } else if (column.kind != Kind::Unused) {
    stored["mean"] = column.mean;
    stored["scale"] = column.scale;
    stored["flags_missing"] = column.flags_missing;
  }
  return stored;
}

Column read_column(const json& stored) {
  const auto* kind =
      std::find(kKindNames.begin(), kKindNames.end(), stored.at("kind").get<std::string>());
  require(kind != kKindNames.end(), "a column is of an unknown kind");
  Column column{.name = stored.at("name").get<std::string>(),
                .kind = static_cast<Kind>(kind - kKindNames.begin())};
  if (column.kind == Kind::Category) {
    stored.at("categories").get_to(column.categories);
  } else if (column.kind != Kind::Unused) {
    stored.at("mean").get_to(column.mean);
    stored.at("scale").get_to(column.scale);
    stored.at("flags_missing").get_to(column.flags_missing);
    require(column.scale > 0, "a scale is not positive");
  }
  return column;
}

json write_feature(const Feature& feature) {
  if (feature.one_hot > 0) return {{"one_hot", feature.one_hot}};
  json stored{{"centre", feature.centre},   {"scale", feature.scale},
              {"clipped", feature.clipped}, {"flags_missing", feature.flags_missing},
              {"edges", feature.edges},     {"periods", feature.periods},
              {"weekday", feature.weekday}};
  if (feature.bounds) stored["bounds"] = *feature.bounds;
  return stored;
}

Feature read_feature(const json& stored) {
  Feature feature;
  if (stored.contains("one_hot")) {
    stored.at("one_hot").get_to(feature.one_hot);
    require(feature.one_hot > 0 && feature.one_hot <= INT32_MAX, "a category has no inputs");
    return feature;
  }
  stored.at("centre").get_to(feature.centre);
  stored.at("scale").get_to(feature.scale);
  stored.at("clipped").get_to(feature.clipped);
  stored.at("flags_missing").get_to(feature.flags_missing);
  stored.at("edges").get_to(feature.edges);
  stored.at("periods").get_to(feature.periods);
  stored.at("weekday").get_to(feature.weekday);
  if (stored.contains("bounds"))
    feature.bounds = stored.at("bounds").get<std::pair<double, double>>();
  require(!feature.bounds || feature.bounds->first <= feature.bounds->second,
          "the bounds do not rise");
  require(feature.scale > 0, "a scale is not positive");
  require(std::ranges::adjacent_find(feature.edges, std::greater_equal()) == feature.edges.end(),
          "the edges of the bins do not rise");
  return feature;
}

/// Throws unless each value has a feature of its own kind, which keeps a number from being used as
/// an index.
void require_features_fit(const ModelSpec& spec) {
  if (!spec.table && spec.features.empty()) return;
  const char* problem = "the features do not match the columns";
  require(std::ssize(spec.features) == spec.inputs, problem);
  const std::vector<Kind> kinds =
      spec.table ? spec.table->kinds() : std::vector(spec.inputs, Kind::Number);
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    require((spec.features[i].one_hot > 0) == (kinds[i] == Kind::Category), problem);
    require(!spec.features[i].weekday || kinds[i] == Kind::Date, problem);
  }
}

json write_spec(const ModelSpec& spec) {
  json stored{{"version", kVersion},
              {"inputs", spec.inputs},
              {"hidden", spec.hidden},
              {"target", write_column(spec.target)}};
  if (spec.dropout > 0) stored["dropout"] = spec.dropout;
  if (spec.split_seed) stored["split_seed"] = *spec.split_seed;
  for (const Feature& feature : spec.features) stored["features"].push_back(write_feature(feature));
  write_record(spec.record, stored);
  if (spec.table) {
    json& table = stored["table"];
    table = {{"label", spec.table->label}, {"has_header", spec.table->has_header}};
    write_conventions(*spec.table, table);
    for (const Column& column : spec.table->columns) {
      table["columns"].push_back(write_column(column));
    }
  } else {
    stored["array"] = {
        {"bytes", spec.takes_bytes}, {"mean", spec.input_mean}, {"scale", spec.input_scale}};
  }
  return stored;
}

ModelSpec read_spec(const json& stored) {
  ModelSpec spec;
  stored.at("inputs").get_to(spec.inputs);
  stored.at("hidden").get_to(spec.hidden);
  spec.dropout = stored.value("dropout", 0.0);
  require(spec.dropout >= 0 && spec.dropout < 1, "the dropout is not a chance");
  spec.target = read_column(stored.at("target"));
  require(spec.target.kind == Kind::Category || (spec.is_regression() && spec.target.width() == 1),
          "the label is neither classes nor a number");
  if (stored.contains("split_seed")) spec.split_seed = stored.at("split_seed").get<std::uint64_t>();
  for (const json& feature : stored.value("features", json::array()))
    spec.features.push_back(read_feature(feature));
  spec.record = read_record(stored, spec.target);
  if (stored.contains("table")) {
    const json& table = stored.at("table");
    Schema& schema = spec.table.emplace();
    table.at("label").get_to(schema.label);
    table.at("has_header").get_to(schema.has_header);
    for (const json& column : table.at("columns")) schema.columns.push_back(read_column(column));
    read_conventions(table, schema);
    if (stored.at("version") == 1) {
      spec.features = standard_features(schema);
      spec.inputs = schema.width();
    }
    require(schema.label < schema.columns.size() && schema.width() == spec.inputs,
            "the columns do not make up the inputs");
  } else {
    const json& array = stored.at("array");
    array.at("bytes").get_to(spec.takes_bytes);
    array.at("mean").get_to(spec.input_mean);
    array.at("scale").get_to(spec.input_scale);
    const std::int64_t count = std::ssize(spec.input_mean);
    require(count == std::ssize(spec.input_scale) && (count <= 1 || count == spec.inputs),
            "the means and scales do not match the inputs");
  }
  return spec;
}

/// Finds the model's widths, as `ModelSpec::widths` lists them, from the shapes of its weights.
std::vector<std::int64_t> widths_of(const std::map<std::string, Shape>& shapes) {
  // Sorting by the name's length first puts "10.weight" after "8.weight".
  std::map<std::pair<std::size_t, std::string>, Shape> in_order;
  for (const auto& [name, shape] : shapes) {
    if (name.ends_with(".weight")) in_order.emplace(std::pair(name.size(), name), shape);
  }
  std::vector<std::int64_t> widths;
  for (const auto& [key, weight] : in_order) {
    require(weight.size() == 2 && weight[0] > 0 && weight[1] > 0, "a weight is not a matrix");
    if (widths.empty()) widths.push_back(weight[1]);
    require(weight[1] == widths.back(), "its layers do not fit each other");
    widths.push_back(weight[0]);
  }
  require(!widths.empty(), "it has no tensor named '0.weight'");
  return widths;
}

ModelSpec spec_of_bare_weights(const std::vector<std::int64_t>& widths) {
  ModelSpec spec;
  spec.inputs = widths.front();
  spec.hidden.assign(widths.begin() + 1, widths.end() - 1);
  spec.target = {.name = "label", .kind = Kind::Category};
  for (std::int64_t i = 0; i < widths.back(); ++i) {
    spec.target.categories.push_back(std::to_string(i));
  }
  return spec;
}

}  // namespace

std::string to_json(const ModelSpec& spec) { return write_spec(spec).dump(); }

ModelSpec spec_from_json(const std::string& text) { return read_spec(json::parse(text)); }

void save_model(const std::string& path, const ModelSpec& spec, const nn::Module& net,
                const dist::ProcessGroup& world) {
  dist::save_weights(path, net, world, {{kMetadataKey, to_json(spec)}});
}

ModelSpec load_spec(const std::string& path) {
  const data::Metadata metadata = data::load_safetensors_metadata(path);
  const std::map<std::string, Shape> shapes = data::load_safetensors_shapes(path);
  const auto refuse_as_damaged = [&](const std::exception& error) {
    refuse(path, "is not a model that lockstep-mlp can use: ", printable(error.what()));
  };
  ModelSpec spec;
  try {
    const auto description = metadata.find(kMetadataKey);
    if (description == metadata.end()) return spec_of_bare_weights(widths_of(shapes));
    const json stored = json::parse(description->second);
    if (const auto version = stored.at("version").get<std::int64_t>(); version > kVersion) {
      refuse(path, "has format version ", version, "; it needs a newer lockstep-mlp");
    }
    spec = read_spec(stored);
    require_features_fit(spec);
    require(spec.widths() == widths_of(shapes), "its description does not match its weights");
  } catch (const json::exception& error) {
    refuse_as_damaged(error);
  } catch (const std::invalid_argument& error) {
    refuse_as_damaged(error);
  }
  return spec;
}

}  // namespace mlp
