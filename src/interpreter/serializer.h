// Values to blueprints, and back.
#pragma once

#include "interpreter/recording.h"

namespace firesteel {

class Serializer {
 public:
  // Into the segment's own blueprint.
  explicit Serializer(Recording& recording)
      : recording_(recording), blueprint_(recording.segment().blueprint) {}
  // Into an exit of the last tensor call, which borrows or keeps whatever is real.
  Serializer(Recording& recording, NodeExit& node_exit)
      : recording_(recording), blueprint_(node_exit.blueprint), node_exit_(&node_exit) {}
  // Into a snapshot. Whatever is real once `built` has been built is added to `carried`, and
  // becomes an input.
  Serializer(Serializer& built, Blueprint& blueprint, std::vector<Operand>& carried,
             bool scalars_are_inputs)
      : recording_(built.recording_),
        blueprint_(blueprint),
        built_(&built),
        carried_(&carried),
        scalars_are_inputs_(scalars_are_inputs) {}

  Operand operand(const Val& value);
  std::vector<Operand> operands(std::span<const Val> values);
  Invocation invocation(const Call& call);
  [[nodiscard]] const std::vector<int32_t>& changing_inputs() const { return changing_inputs_; }
  [[nodiscard]] const std::vector<int32_t>& flexible_inputs() const { return flexible_inputs_; }
  [[nodiscard]] const Vals& entered() const { return entered_; }
  [[nodiscard]] bool has(const Val& value) const { return done_.contains(value.get()); }

 private:
  Operand enter(const Val& value);
  Operand leaf(const Val& value);
  Operand leaf_of_node_exit(const Val& value);
  Operand add_constant(Ref object);
  void describe(const Val& value, int32_t index);

  Recording& recording_;
  Blueprint& blueprint_;
  NodeExit* node_exit_ = nullptr;
  Serializer* built_ = nullptr;
  std::vector<Operand>* carried_ = nullptr;
  bool scalars_are_inputs_ = false;
  std::vector<int32_t> changing_inputs_, flexible_inputs_;
  std::unordered_map<const Value*, Operand> done_;
  Vals entered_;  // Keeps the addresses above in use.
  std::vector<std::pair<Val, int32_t>> waiting_;
};

// Turns the operands of a snapshot into values again. Its objects stay virtual.
class Restorer {
 public:
  Restorer(Recording& recording, const Blueprint& blueprint);

  Val value(Operand operand);
  [[nodiscard]] const Vals& objects() const { return objects_; }
  [[nodiscard]] const std::unordered_map<int32_t, Val>& inputs() const { return inputs_; }

 private:
  Recording& recording_;
  const Blueprint& blueprint_;
  Vals objects_;
  std::unordered_map<int32_t, Val> inputs_;
};

}  // namespace firesteel
