// What a GraphRecorder holds. Its files each have one part of the work.
#pragma once

#include "ops/effects.h"
#include "passes/resize.h"
#include "recorder/autocast_watch.h"
#include "recorder/dispatcher_hook.h"
#include "recorder/graph_recorder.h"
#include "recorder/saving_watch.h"

namespace firesteel {

// Finds entries by address. The weak reference keeps the address from being used again, and lets
// the memory go as soon as eager would.
template <typename Object>
class WeakTable {
 public:
  [[nodiscard]] ValueId find(const Object* object) const {
    const auto found = entries_.find(object);
    return found == entries_.end() ? kNoValue : found->second.second;
  }
  void set(const c10::intrusive_ptr<Object>& object, ValueId value) {
    entries_.insert_or_assign(object.get(),
                              std::pair(c10::weak_intrusive_ptr<Object>(object), value));
  }

 private:
  std::unordered_map<const Object*, std::pair<c10::weak_intrusive_ptr<Object>, ValueId>> entries_;
};

class GraphRecorder::State : public DispatcherHook::Listener {
 public:
  // graph_recorder.cpp
  Outcome record(const Call& call);
  Outcome record_collective(const Call& call);
  std::optional<int64_t> increment_of(const Input& counter);
  void add_output(PyObject* tensor, int32_t to_register);
  void keep_for_exit(PyObject* tensor);
  [[nodiscard]] std::vector<int32_t> inputs_with_gradients() const;
  [[nodiscard]] std::optional<std::vector<bool>> reached_by_gradients(
      std::span<const Ref> outputs, std::span<const Ref> inputs, bool create_graph,
      const GraphSettings& settings) const;
  int32_t add_query(PyObject* tensor, int64_t dim);
  [[nodiscard]] bool irreversible() const { return irreversible_; }
  [[nodiscard]] size_t input_count() const { return graph_.inputs.size(); }
  [[nodiscard]] size_t size() const { return graph_.nodes.size(); }
  std::unique_ptr<Program> finish(const GraphSettings& settings, std::span<const Site> sites);
  static bool gives_changing_count(const Call& call, std::span<const Node> nodes);
  [[nodiscard]] bool is_traced(PyObject* result) const;
  void leave_out(const Reason& reason);

  // nodes.cpp
  void before(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) override;
  void after(c10::ArrayRef<c10::IValue> results, bool warned) override;
  [[nodiscard]] bool shows(const Node& node, const Effects& effects) const;
  bool give_new_view_instead(Node& node) const;
  void add_view(const at::Tensor& tensor);
  [[nodiscard]] bool is_idle_detach(const c10::OperatorHandle& op,
                                    c10::ArrayRef<c10::IValue> arguments) const;
  [[nodiscard]] bool shares_written_memory() const;
  [[nodiscard]] ValueId storage_of(const at::Tensor& tensor) const;
  void remember(const at::Tensor& tensor, ValueId value);
  void add_input(const Input& input);
  void add_result(const at::Tensor& tensor, bool fresh);
  ValueId operand_of(const c10::IValue& item, Node& node);
  Argument argument_of(const c10::IValue& argument, Node& node);

  // casts.cpp
  bool before_autocast(const c10::OperatorHandle& op,
                       c10::ArrayRef<c10::IValue> arguments) override;
  void after_autocast() override { autocast_.reset(); }
  bool sees_through(const c10::OperatorHandle& op) override;
  [[nodiscard]] bool is_input(const at::Tensor& tensor) const;
  [[nodiscard]] bool is_current(const at::Tensor& cast, const at::Tensor& weight) const;
  bool note_casts(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

  // freedoms.cpp
  void add_variable(const Freedoms::Variable& variable, int32_t in_register);
  void let_vary(const Call& call, std::span<Node> nodes);

  // exits.cpp
  [[nodiscard]] bool changes_more_than_data(const Node& node, const Effects& effects) const;
  ExitKind give_exit(const Call& call, std::span<Node> nodes, bool has_shown);

 private:
  Graph graph_;
  Freedoms freedoms_;
  Program::Homes homes_;
  WeakTable<c10::TensorImpl> tensors_;
  WeakTable<c10::StorageImpl> storages_;
  std::unordered_multimap<ValueId, size_t> writers_;  // From a storage to nodes.
  std::vector<ValueId> shared_inputs_;                // Storages that several inputs have.
  bool irreversible_ = false;
  bool undoes_draws_ = false;
  bool reads_ahead_ = false;  // A check reads a tensor that no earlier write may turn out to reach.
  // Of the call, and of the op, under way.
  const Reason* left_out_ = nullptr;
  bool pending_irreversible_ = false;
  std::optional<SavingWatch> saving_;
  std::optional<AutocastWatch> autocast_;
  bool shows_casts_ = false, has_fixed_sizes_ = false;
  size_t casts_ = 0;  // The nodes that autocast has added.
  bool is_transformed_ = false, is_trial_ = false, writes_outside_ = false;
  bool lifting_ = false, reshaping_ = false;
  bool skipping_ = false;
};

}  // namespace firesteel
