// strategy-bench prints the tables of docs/strategies.md, and times steps with and without overlap.

#include <iostream>
#include <string_view>

#include "trainee.hpp"

int main(int argc, char** argv) {
  const std::string_view table = argc == 2 ? argv[1] : "";
  if (table == "memory") return strategies::measure_memory();
  if (table == "time") return strategies::measure_step_times();
  if (table == "predict") return strategies::predict_step_times();
  if (argc == 4) {
    const std::string_view strategy = argv[1];
    const std::string_view overlap = argv[2];
    if ((strategy == "sharded" || strategy == "pipeline") && (overlap == "on" || overlap == "off"))
      return strategies::measure_overlap(strategy == "pipeline", overlap == "on", argv[3]);
  }
  std::cerr << "Usage: strategy-bench memory|time|predict\n"
               "       strategy-bench sharded|pipeline on|off LINK\n";
  return 2;
}
