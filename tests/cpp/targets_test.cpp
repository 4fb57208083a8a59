// The seam for devices, with a second target on a stand-in device. Eager runs there too.
#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include "autodiff/functionalize.h"
#include "cuda/install.h"
#include "passes/resize.h"
#include "plan/diagnostics.h"
#include "running_graph.h"
#include "stand_in_device.h"
#include "tiny_target.h"

namespace firesteel {
namespace {

class Targets : public RunningGraph {
 protected:
  Targets() {
    register_target(stand_in().type(), &target_);
    TinyTarget::runs = 0;
  }
  ~Targets() override { register_target(stand_in().type(), nullptr); }

  ValueId parameter(c10::IntArrayRef sizes) { return input(sizes, stand_in(), true); }

  ValueId two_layers() {
    const ValueId x = parameter({5, 7}), first = parameter({6, 7}), second = parameter({6, 3});
    const ValueId gain = parameter({6});
    const ValueId hidden =
        apply("gelu", {apply("mul.Tensor", {apply("linear", {x, first}), gain})});
    return apply("log_softmax.int", {apply("matmul", {hidden, second})}, {-1});
  }

  void expect_eagers_gradients(ValueId output) {
    std::vector<at::Tensor> leaves;
    leaves.reserve(inputs_.size());
    for (const ValueId value : graph_.inputs) leaves.push_back(tensors_[value]);
    const at::Tensor seed = at::randn(result_.sizes()).to(result_.device());
    const auto expected = torch::autograd::grad({tensors_[output]}, leaves, {seed});
    const auto actual = torch::autograd::grad({result_}, inputs_, {seed});
    for (size_t i = 0; i < leaves.size(); ++i) {
      expect_close(actual[i], expected[i]);
      EXPECT_EQ(actual[i].strides(), expected[i].strides());
    }
  }

  static std::vector<std::string> steps_of(const Plan& plan) {
    std::vector<std::string> labels;
    labels.reserve(plan.steps.size());
    for (size_t i = 0; i < plan.steps.size(); ++i) labels.push_back(label_of(plan, i));
    return labels;
  }

  using Labels = std::vector<std::string>;
  TinyTarget target_;
};

TEST_F(Targets, ItRunsItsOneFormInBothDirections) {
  const ValueId output = two_layers();
  const Plan plan = plan_and_check(output);
  EXPECT_EQ(steps_of(plan),
            (Labels{"product linear", "dispatch mul", "dispatch gelu", "product matmul",
                    "dispatch log_softmax", "autograd join_autograd"}));
  EXPECT_EQ(TinyTarget::runs, 2);
  EXPECT_EQ(result_.grad_fn()->name(), "FiresteelBackward");
  expect_eagers_gradients(output);
  EXPECT_EQ(TinyTarget::runs, 6);
}

TEST_F(Targets, ADeviceWithoutOneStillHasCompiledDerivatives) {
  register_target(stand_in().type(), nullptr);
  const ValueId output = two_layers();
  EXPECT_EQ(plan_and_check(output).fused_ops, 0);
  EXPECT_EQ(result_.grad_fn()->name(), "FiresteelBackward");
  expect_eagers_gradients(output);
  EXPECT_EQ(TinyTarget::runs, 0);
}

TEST_F(Targets, WhatItDeclinesIsDispatched) {
  const ValueId x = input({4, 4}, stand_in()), bias = input({4}, stand_in());
  const ValueId biased = apply("linear", {x, x, bias});
  const Plan plan = plan_and_check(apply("relu", {apply("mm", {biased, x})}));
  EXPECT_EQ(steps_of(plan), (Labels{"dispatch linear", "product mm", "dispatch relu"}));
}

TEST_F(Targets, DeadAndRepeatedNodesGoAndTensorsAreReleased) {
  const ValueId x = input({4, 4}, stand_in());
  apply("sin", {x});
  const Plan plan = plan_and_check(apply("add.Tensor", {apply("exp", {x}), apply("exp", {x})}));
  ASSERT_EQ(steps_of(plan), (Labels{"dispatch exp", "dispatch add"}));
  EXPECT_EQ(plan.steps[1].release.size(), 1);
}

TEST_F(Targets, EachDeviceHasItsOwnArena) {
  const ValueId here = input({4, 4}), there = input({8, 8}, stand_in());
  const ValueId host = apply("mm", {apply("mm", {here, here}), here});
  const ValueId device = apply("mm", {apply("mm", {there, there}), there});
  const Plan plan = plan_and_check(apply("mul.Tensor", {device, apply("mean", {host})}));
  ASSERT_EQ(plan.arenas.size(), 2);
  EXPECT_EQ(plan.arenas[0].device, c10::kCPU);
  EXPECT_EQ(plan.arenas[1].device, stand_in());
  EXPECT_EQ(plan.arenas[1].bytes, 8 * 8 * 4);
}

TEST_F(Targets, ACompositeOpStaysOnTheTapeUnlessItsTargetOpensIt) {
  const auto taped_steps_on = [&](c10::Device device) {
    graph_ = {};
    tensors_.clear();
    inputs_.clear();
    const ValueId x = apply("tanh", {input({1, 2, 4, 8}, device, true)});
    const ValueId attended = apply("scaled_dot_product_attention", {x, x, x});
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const at::Tensor state = generator.get_state();
    const ValueId output = apply("sin", {apply("dropout", {attended}, {0.5, true})});
    generator.set_state(state);
    Labels taped = steps_of(plan_and_check(output));
    std::erase_if(taped, [](const std::string& label) { return !label.starts_with("taped"); });
    expect_eagers_gradients(output);
    return taped;
  };
  EXPECT_EQ(taped_steps_on(stand_in()),
            (Labels{"taped scaled_dot_product_attention", "taped dropout"}));
  EXPECT_EQ(taped_steps_on(c10::kCPU), Labels{});
}

TEST_F(Targets, NewSizesAreInferredWithoutTheDevice) {
  const ValueId x = input({4, 6}, stand_in());
  const ValueId output = apply("cumsum", {apply("t", {apply("exp", {x})})}, {0});
  const Freedoms freedoms = {{{x}}};
  const int before = calls_of_stand_in;
  for (const Node& node : graph_.nodes) EXPECT_TRUE(can_resize(graph_, node));
  Resizer resizer(graph_, freedoms);
  const int64_t sizes_and_strides[] = {9, 5, 5, 1};
  ASSERT_TRUE(resizer.advance({1, graph_.nodes.size()}, sizes_and_strides));
  EXPECT_EQ(resizer.graph().layout(output), Layout::contiguous({5, 9}, c10::kFloat, stand_in()));
  EXPECT_EQ(calls_of_stand_in, before);

  // The meta device is not believed where the real run has shown other strides.
  graph_.values[output].layout.strides = {1, 6};
  EXPECT_FALSE(can_resize(graph_, graph_.nodes.back()));
}

TEST_F(Targets, StridesOfDispatchedResultsAreVerified) {
  const ValueId output = apply("exp", {input({4, 6}, stand_in())});
  graph_.values[output].layout.strides = {1, 4};
  plan_and_check(output);
  EXPECT_EQ(result_.strides(), (c10::IntArrayRef{1, 4}));
}

TEST_F(Targets, RunsAreCheckedOnAnyDevice) {
  std::vector<std::string> verdicts;
  diagnostics().on_check = [&](const std::string& text) { verdicts.push_back(text); };
  register_target(stand_in().type(), nullptr);
  plan_and_check(apply("exp", {input({4, 6}, stand_in())}));
  diagnostics().on_check = nullptr;
  EXPECT_EQ(verdicts, Labels{""});
}

TEST_F(Targets, CudaOpensDropoutAsOneOp) {
  cuda::install(stand_in().type());
  const ValueId x = apply("tanh", {parameter({8, 8})});
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = generator.get_state();
  const ValueId output = apply("dropout", {x}, {0.3, true});
  generator.set_state(state);
  EXPECT_EQ(steps_of(plan_and_check(output)),
            (Labels{"dispatch tanh", "dispatch native_dropout", "autograd join_autograd"}));
  expect_eagers_gradients(output);
}

// Nothing can be pinned without a device, so the flag is set after the run.
TEST_F(Targets, APinnedTensorIsNeverReplaced) {
  const ValueId x = input({4});
  graph_.outputs = {apply("add_.Tensor", {apply("zeros_like", {x}), x})};
  for (const bool pins : {false, true}) {
    Graph graph = graph_;
    graph.nodes[0].arguments[4].constant = pins;
    functionalize(graph, has_kernels);
    EXPECT_EQ(graph.outputs == graph_.outputs, pins);
  }
}

}  // namespace
}  // namespace firesteel
