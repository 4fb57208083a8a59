// Translates one code object.
#pragma once

#include "bytecode/code.h"

namespace firesteel {

class Decoder {
 public:
  explicit Decoder(PyCodeObject* source);
  Code run();

 private:
  // decoder.cpp
  void read_signature();
  void read_lines();
  void read_handlers(const std::vector<int32_t>& position_of);
  Decoder& emit(Op op, int32_t argument = 0);
  Decoder& apply(Intrinsic intrinsic, int shift = 0);
  Decoder& load(Intrinsic intrinsic);
  Decoder& jump(Op op, int32_t distance);

  // opcodes.cpp: those that every version has. Each function is false for an opcode of another.
  bool translate_data(int opcode, int32_t n);
  bool translate_operator(int opcode, int32_t n);
  bool translate_container(int opcode, int32_t n);
  bool translate_control(int opcode, int32_t n);
  Decoder& lift_third() { return emit(Op::Swap, 2).emit(Op::Swap, 3); }  // a b c -> b c a
  Decoder& sink_top() { return emit(Op::Swap, 3).emit(Op::Swap, 2); }    // a b c -> c a b
  void fill_display(Intrinsic intrinsic, int32_t depth);
  void load_attribute(int32_t name, bool as_method);
  void mark_as_callee();
  void call(int32_t arguments);

  // opcodes_by_version.cpp
  bool translate_by_version(int opcode, int32_t n);
  [[nodiscard]] bool converts_stop_iteration(int32_t offset) const;

  [[nodiscard]] int opcode_at(int32_t offset) const { return bytes_[size_t{2} * offset]; }
  [[nodiscard]] int operand_at(int32_t offset) const { return bytes_[size_t{2} * offset + 1]; }

  PyCodeObject* source_;
  Ref bytecode_;
  std::span<const uint8_t> bytes_;
  Code code_;
  int32_t offset_ = 0;
  int32_t keywords_ = -1;
  std::vector<size_t> jumps_;
};

}  // namespace firesteel
