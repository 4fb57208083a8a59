// From graphs that are built by hand, through the passes, to the executor.
#include <ATen/ops/allclose.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "ops/effects.h"
#include "runtime/executor.h"
#include "runtime/threads.h"

namespace firesteel {
namespace {

// Builds a graph by running it, and so knows what each value should be.
class Plans : public testing::Test {
 protected:
  ValueId input(c10::IntArrayRef sizes) {
    const at::Tensor& tensor = tensors_.emplace_back(at::randn(sizes));
    inputs_.push_back(tensor.clone());
    return graph_.add_input(Layout::of(tensor));
  }

  ValueId apply(const char* name, const char* overload, const std::vector<ValueId>& operands,
                const std::vector<c10::IValue>& constants = {}) {
    Node node = {c10::Dispatcher::singleton().findSchemaOrThrow(name, overload)};
    std::vector<c10::IValue> stack;
    for (const ValueId operand : operands) {
      node.arguments.push_back(Argument::of_value(operand));
      stack.emplace_back(tensors_[operand]);
    }
    for (const c10::IValue& constant : constants)
      node.arguments.push_back(Argument::of_constant(stack.emplace_back(constant)));
    node.op.callBoxed(stack);
    const at::Tensor result = stack[0].toTensor();
    ValueId value = operands[0];
    if (!result.is_same(tensors_[value])) {
      const ValueId storage =
          result.is_alias_of(tensors_[value]) ? graph_.values[value].storage : kNoValue;
      value =
          graph_.add_tensor(Layout::of(result), static_cast<int32_t>(graph_.nodes.size()), storage);
      tensors_.push_back(result);
    }
    node.results = {value};
    graph_.nodes.push_back(std::move(node));
    return value;
  }

  Plan plan_and_check(ValueId output) {
    graph_.outputs = {output};
    Plan plan = make_plan(graph_);
    std::vector<PlanInput> inputs;
    inputs.reserve(inputs_.size());
    for (const at::Tensor& tensor : inputs_) inputs.push_back({&tensor, {}});
    at::Tensor result;
    run_plan(plan, inputs, {&result, 1});
    EXPECT_TRUE(at::allclose(result, tensors_[output], 1e-5, 1e-5));
    for (size_t i = 0; i < inputs_.size(); ++i)
      EXPECT_TRUE(at::allclose(inputs_[i], tensors_[graph_.inputs[i]], 1e-5, 1e-5));
    return plan;
  }

  Graph graph_;
  std::vector<at::Tensor> tensors_, inputs_;
};

TEST_F(Plans, AChainAndAReductionAreOneLoopWithNoMemory) {
  const ValueId x = input({5, 33}), bias = input({33});
  const ValueId sum =
      apply("aten::add", "Tensor", {apply("aten::mul", "Tensor", {x, x}), bias}, {1});
  const Plan plan = plan_and_check(apply("aten::softmax", "int", {sum}, {-1, {}}));
  EXPECT_NE(to_string(plan).find("loop MulAdd Softmax ->"), std::string::npos) << to_string(plan);
  EXPECT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST_F(Plans, ViewsAreFreeAndTheArenaIsReused) {
  ValueId x = input({16, 16});
  for (int i = 0; i < 6; ++i) x = apply("aten::tanh", "", {apply("aten::t", "", {x})});
  const Plan plan = plan_and_check(x);
  EXPECT_FALSE(plan.dispatches);
  EXPECT_EQ(plan.arena_bytes, 2 * 16 * 16 * 4);
}

TEST_F(Plans, AWriteWaitsForEarlierReadsOfItsMemory) {
  const ValueId x = input({4, 4});
  const ValueId before = apply("aten::exp", "", {apply("aten::t", "", {x})});
  apply("aten::neg_", "", {x});
  EXPECT_TRUE(effects_of(graph_, graph_.nodes.back()).irreversible);
  EXPECT_EQ(plan_and_check(before).steps.size(), 2);
}

TEST_F(Plans, DeadCodeGoesUnlessItMayRaise) {
  const ValueId x = input({3, 3});
  apply("aten::cumsum", "", {x}, {0, {}});
  apply("aten::inverse", "", {x});
  const Plan plan = plan_and_check(apply("aten::relu", "", {x}));
  EXPECT_EQ(to_string(plan).find("cumsum"), std::string::npos);
  EXPECT_NE(to_string(plan).find("dispatch aten::inverse"), std::string::npos);
}

TEST_F(Plans, AResultOfAnotherShapeIsNoticed) {
  const ValueId flipped = apply("aten::cumsum", "", {input({3})}, {0, {}});
  graph_.values[flipped].layout.sizes = {4};
  EXPECT_THROW(plan_and_check(flipped), LayoutChanged);
}

TEST_F(Plans, TheVerifierFindsAUseBeforeItsDefinition) {
  const ValueId y = apply("aten::relu", "", {input({3})});
  graph_.nodes[0].arguments[0] = Argument::of_value(y);
  EXPECT_THROW(verify(graph_), std::logic_error);
}

TEST(Threads, AnErrorInAnyOfThemReachesTheCaller) {
  at::set_num_threads(2);
  std::atomic<int> threads = 0;
  const auto fail_in_the_last = [&](int64_t /*begin*/, int64_t end) {
    threads |= 1 << at::get_thread_num();
    if (end == 2) throw std::bad_alloc();
  };
  EXPECT_THROW(in_parallel(2, 1, fail_in_the_last), std::bad_alloc);
  EXPECT_EQ(threads, 3);
}

}  // namespace
}  // namespace firesteel
