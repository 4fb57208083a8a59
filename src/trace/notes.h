// What reports tell of a segment, and replaying it does not need.
#pragma once

#include <optional>

#include "trace/checks.h"

namespace firesteel {

struct Junction;
struct Reason;
struct Segment;

// A line of the program.
struct Site {
  Ref code;  // Null where no frame is open.
  int32_t line = 0;

  // "file:line", or nothing.
  [[nodiscard]] std::string text() const {
    if (!code) return {};
    return std::string(text_of(reinterpret_cast<PyCodeObject*>(code.get())->co_filename)) + ":" +
           std::to_string(line);
  }
  [[nodiscard]] std::string before(const std::string& what) const {
    return code ? text() + ": " + what : what;
  }
};

// Why an earlier segment at the same junction did not serve.
struct Miss {
  const Segment* segment;
  std::optional<Check> check;
  // Without a check, all that was asked. Otherwise what was asked of its subject, such as ".shape".
  std::string aspect;
  std::string was, now;
};

struct SegmentNotes {
  const Junction* start = nullptr;
  int32_t inputs = 0;  // Registers.
  // Each line of the user's that ran, and once more for each op that has a handler around it.
  std::vector<Site> sites = {Site()};
  std::vector<int32_t> range_tests;  // Registers that say whether a loop over a range goes on.
  std::optional<Miss> miss;
  // Where it ended, for the second run of a checkpoint.
  size_t tensor_calls = 0;
  const Reason* last_op_left_out = nullptr;
  bool ends_at_save = false;
  float recording_seconds = 0;
  mutable float checking_seconds = 0;  // The least of the replays that were timed.
  mutable uint64_t replays = 0;
};

}  // namespace firesteel
