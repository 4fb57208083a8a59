#pragma once

#include "interpreter/recording.h"

namespace firesteel {

// Finds the tensors and numbers among a call's arguments, and guards all else.
class ArgumentScan {
 public:
  enum class Verdict : uint8_t { Recordable, Direct, Overridden, Residual };

  ArgumentScan(Recording& recording, const Call& call);

  [[nodiscard]] bool has_wrapper() const {
    return std::ranges::any_of(tensors, [](const Val& tensor) { return tensor->is_wrapper(); });
  }

  Verdict verdict = Verdict::Recordable;
  Vals tensors;
  Vals overriders;  // Instances of plain classes that have a `__torch_function__`.
  std::vector<GraphRecorder::Number> numbers;
  Vals varying;  // The values of those numbers that are.

 private:
  void scan(const Val& value, int depth);
  void scan_scalar(const Val& value, int depth);

  Recording& recording_;
  std::string_view keyword_;
  int32_t position_ = 0;
};

}  // namespace firesteel
