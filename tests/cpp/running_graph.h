#pragma once

#include <ATen/ops/allclose.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "cpu/install.h"
#include "runtime/executor.h"

namespace firesteel {

// Builds a graph by running it, and so knows what each value should be.
class RunningGraph : public testing::Test {
 protected:
  RunningGraph() { cpu::install(); }

  ValueId input(c10::IntArrayRef sizes, c10::Device device = c10::kCPU,
                bool requires_grad = false) {
    const at::Tensor data = at::randn(sizes).to(device);
    tensors_.push_back(data.clone().requires_grad_(requires_grad));
    inputs_.push_back(data.clone().requires_grad_(requires_grad));
    const ValueId value = graph_.add_input(Layout::of(data));
    graph_.values[value].requires_grad = requires_grad;
    return value;
  }

  // The arguments after the constants take their defaults.
  ValueId apply(const char* op, const std::vector<ValueId>& operands,
                const std::vector<c10::IValue>& constants = {}) {
    Node node = {.op = find_op(op), .grad_enabled = true};
    std::vector<c10::IValue> stack;
    for (const ValueId operand : operands) {
      node.arguments.push_back(Argument::of_value(operand));
      node.taped |= tensors_[operand].requires_grad();
      stack.emplace_back(tensors_[operand]);
    }
    stack.insert(stack.end(), constants.begin(), constants.end());
    const auto& declared = node.op.schema().arguments();
    while (stack.size() < declared.size())
      stack.push_back(declared[stack.size()].default_value().value_or(c10::IValue()));
    for (size_t i = operands.size(); i < stack.size(); ++i)
      node.arguments.push_back(Argument::of_constant(stack[i]));
    node.op.callBoxed(stack);
    const at::Tensor result = stack[0].toTensor();
    ValueId value = operands[0];
    if (!result.is_same(tensors_[value])) {
      const ValueId storage =
          result.is_alias_of(tensors_[value]) ? graph_.values[value].storage : kNoValue;
      value =
          graph_.add_tensor(Layout::of(result), static_cast<int32_t>(graph_.nodes.size()), storage);
      graph_.values[value].requires_grad = result.requires_grad();
      tensors_.push_back(result);
    }
    node.results = {value};
    graph_.nodes.push_back(std::move(node));
    return value;
  }

  static void expect_close(const at::Tensor& actual, const at::Tensor& expected) {
    EXPECT_EQ(actual.device(), expected.device());
    EXPECT_TRUE(at::allclose(actual.detach().cpu(), expected.detach().cpu(), 1e-5, 1e-5));
  }

  // Runs it on copies of the inputs.
  Plan plan_and_check(ValueId output) {
    graph_.outputs = {output};
    Plan plan = make_plan(graph_);
    std::vector<PlanInput> inputs;
    inputs.reserve(inputs_.size());
    for (const at::Tensor& tensor : inputs_) inputs.push_back({&tensor, {}});
    run_plan(plan, inputs, {&result_, 1});
    expect_close(result_, tensors_[output]);
    for (size_t i = 0; i < inputs_.size(); ++i)
      expect_close(inputs_[i], tensors_[graph_.inputs[i]]);
    return plan;
  }

  Graph graph_;
  std::vector<at::Tensor> tensors_;  // Eager's, by value.
  std::vector<at::Tensor> inputs_;   // The plan's.
  at::Tensor result_;
};

}  // namespace firesteel
