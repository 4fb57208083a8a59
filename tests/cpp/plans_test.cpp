// From graphs that are built by hand, through the passes, to the executor.
#include "cpu/threads.h"
#include "ops/effects.h"
#include "running_graph.h"

namespace firesteel {
namespace {

using Plans = RunningGraph;

TEST_F(Plans, AChainAndAReductionAreOneLoopWithNoMemory) {
  const ValueId x = input({5, 33}), bias = input({33});
  const ValueId sum = apply("add.Tensor", {apply("mul.Tensor", {x, x}), bias}, {1});
  const Plan plan = plan_and_check(apply("softmax.int", {sum}, {-1, {}}));
  EXPECT_NE(to_string(plan).find("loop MulAdd Softmax ->"), std::string::npos) << to_string(plan);
  EXPECT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(plan.arena_bytes(), 0);
}

TEST_F(Plans, ViewsAreFreeAndTheArenaIsReused) {
  ValueId x = input({16, 16});
  for (int i = 0; i < 6; ++i) x = apply("tanh", {apply("t", {x})});
  const Plan plan = plan_and_check(x);
  EXPECT_FALSE(plan.dispatches);
  EXPECT_EQ(plan.arena_bytes(), 2 * 16 * 16 * 4);
}

TEST_F(Plans, AWriteWaitsForEarlierReadsOfItsMemory) {
  const ValueId x = input({4, 4});
  const ValueId before = apply("exp", {apply("t", {x})});
  apply("neg_", {x});
  EXPECT_TRUE(effects_of(graph_, graph_.nodes.back()).irreversible);
  EXPECT_EQ(plan_and_check(before).steps.size(), 2);
}

TEST_F(Plans, DeadCodeGoesUnlessItMayRaise) {
  const ValueId x = input({3, 3});
  apply("cumsum", {x}, {0, {}});
  apply("inverse", {x});
  const Plan plan = plan_and_check(apply("relu", {x}));
  EXPECT_EQ(to_string(plan).find("cumsum"), std::string::npos);
  EXPECT_NE(to_string(plan).find("dispatch aten::inverse"), std::string::npos);
}

TEST_F(Plans, AResultOfAnotherShapeIsNoticed) {
  const ValueId flipped = apply("cumsum", {input({3})}, {0, {}});
  graph_.values[flipped].layout.sizes = {4};
  EXPECT_THROW(plan_and_check(flipped), LayoutChanged);
}

TEST_F(Plans, TheVerifierFindsAUseBeforeItsDefinition) {
  const ValueId y = apply("relu", {input({3})});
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
  EXPECT_THROW(cpu::in_parallel(2, 1, fail_in_the_last), std::bad_alloc);
  EXPECT_EQ(threads, 3);
}

}  // namespace
}  // namespace firesteel
