// What the user has asked to see of the compiler's work. It is set before anything is compiled.
#pragma once

#include <functional>
#include <string>

namespace firesteel {

struct Diagnostics {
  std::string dump_folder;
  // These are called from any thread.
  std::function<void(const std::string& text)> on_plan;
  // While it is set, each run of a plan is compared with its ops run one by one.
  std::function<void(const std::string& difference)> on_check;  // Empty where they agree.
};

inline Diagnostics& diagnostics() {
  static auto& settings = *new Diagnostics();
  return settings;
}

}  // namespace firesteel
