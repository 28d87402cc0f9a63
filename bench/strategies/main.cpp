// strategy-bench prints the tables of docs/strategies.md.

#include <iostream>
#include <string_view>

#include "trainee.hpp"

int main(int argc, char** argv) {
  const std::string_view table = argc == 2 ? argv[1] : "";
  if (table == "memory") return strategies::measure_memory();
  if (table == "time") return strategies::measure_step_times();
  if (table == "predict") return strategies::predict_step_times();
  std::cerr << "Usage: strategy-bench memory|time|predict\n";
  return 2;
}
