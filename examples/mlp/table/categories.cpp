#include "categories.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <utf8proc.h>

#include "cells.hpp"
#include "text.hpp"

namespace mlp {
namespace {

/// Returns 'A' for each capital letter of `text`, and 'a' for each small one. Other characters
/// between letters become one space.
std::string case_pattern(std::string_view text) {
  std::string pattern;
  while (!text.empty()) {
    const common::Character next = common::first_character(text);
    const utf8proc_category_t kind = utf8proc_category(next.code);
    if (kind == UTF8PROC_CATEGORY_LU || kind == UTF8PROC_CATEGORY_LL) {
      pattern += kind == UTF8PROC_CATEGORY_LU ? 'A' : 'a';
    } else if (kind != UTF8PROC_CATEGORY_MN && !pattern.empty() && pattern.back() != ' ') {
      pattern += ' ';
    }
    text.remove_prefix(next.length);
  }
  if (pattern.ends_with(' ')) pattern.pop_back();
  return pattern;
}

/// Whether spellings that share a key are different values. People write a word in small letters,
/// in capitals or capitalised, and a rare spelling is a slip. But the case is part of the value if
/// two common spellings differ in it, and are a single letter or have a capital after a small
/// letter, as "hid" and "hId" do. It is also if nothing else varies in the column.
bool case_has_meaning(const std::vector<Category>& spellings, bool is_only_key) {
  if (spellings.size() == 1) return false;
  const std::int64_t most = std::ranges::max(spellings, {}, &Category::rows).rows;
  std::set<std::string> patterns;
  for (const Category& spelling : spellings) {
    if (spelling.rows > 1 && 10 * spelling.rows > most)
      patterns.insert(case_pattern(spelling.spelling));
  }
  const auto is_telling = [](const std::string& pattern) {
    return pattern.size() == 1 || pattern.find("aA") != std::string::npos;
  };
  return patterns.size() > 1 && (is_only_key || std::ranges::any_of(patterns, is_telling));
}

void sort_by_value(std::vector<Category>& categories) {
  std::multimap<double, Category> by_value;
  for (Category& category : categories) {
    const double value = read_number(category_key(category.spelling), Decimal::Point).value_or(0);
    by_value.emplace(value, std::move(category));
  }
  categories.clear();
  for (auto& [value, category] : by_value) categories.push_back(std::move(category));
}

}  // namespace

std::vector<std::string> Categories::names() const {
  std::vector<std::string> spellings;
  spellings.reserve(all.size());
  for (const Category& category : all) spellings.push_back(category.spelling);
  return spellings;
}

void SpellingCounter::add(std::string_view cell, bool trains) {
  if (spellings_.size() > kMaxCategories) return;
  auto entry = positions_.find(cell);
  if (entry == positions_.end()) {
    entry = positions_.emplace(cell, spellings_.size()).first;
    spellings_.push_back({.spelling = std::string(cell)});
  }
  Category& spelling = spellings_[entry->second];
  ++(trains ? spelling.rows : spelling.test_rows);
}

Categories SpellingCounter::categories(bool are_numbers) const {
  std::map<std::string, std::vector<Category>> by_key;
  for (const Category& spelling : spellings_)
    by_key[category_key(spelling.spelling)].push_back(spelling);

  Categories found;
  found.is_cut_short = spellings_.size() > kMaxCategories;
  for (auto& [key, spellings] : by_key) {
    if (case_has_meaning(spellings, by_key.size() == 1)) {
      std::ranges::sort(spellings, {}, &Category::spelling);
      found.all.insert(found.all.end(), spellings.begin(), spellings.end());
      continue;
    }
    Category merged{.spelling = std::ranges::max_element(spellings, {}, &Category::rows)->spelling};
    for (const Category& spelling : spellings) {
      merged.rows += spelling.rows;
      merged.test_rows += spelling.test_rows;
    }
    found.all.push_back(std::move(merged));
    found.has_merged = found.has_merged || spellings.size() > 1;
  }
  for (const Category& category : found.all) {
    found.rows += category.rows;
    found.trained += category.rows > 0 ? 1 : 0;
  }
  if (are_numbers && !found.is_cut_short) sort_by_value(found.all);
  return found;
}

}  // namespace mlp
