#include "cpu/simd/routines.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <vector>

namespace firesteel::simd {
namespace {

class Routines : public testing::TestWithParam<const RoutineSet*> {
 protected:
  // The float after the result must stay as it is.
  static std::vector<float> run(Routine kind, std::vector<float> in) {
    std::vector<float> out(in.size() + 1, 42);
    const Tile tiles[] = {{out.data(), 0}, {in.data(), 0}};
    GetParam()->routine(kind, 0)(tiles, {0, {1}}, 1, std::ssize(in));
    EXPECT_EQ(out.back(), 42);
    out.pop_back();
    return out;
  }

  static void check_error_bounds(const std::vector<float>& in);
};

constexpr uint64_t kSampleStride = 4099;

// The samples from 0 to kSampleStride - 1 hold every float between them.
std::vector<float> sample_of_all_floats(uint64_t first) {
  std::vector<float> sample = {0.F, -0.F, INFINITY, -INFINITY, NAN};
  for (uint64_t bits = first; bits <= UINT32_MAX; bits += kSampleStride) {
    sample.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  return sample;
}

void Routines::check_error_bounds(const std::vector<float>& in) {
  struct Row {
    Routine kind;
    double (*exact)(double);
    double epsilons;  // The bound on the relative error, in units of FLT_EPSILON.
  };
  const Row rows[] = {{Routine::Exp, std::exp, 2},   {Routine::Log, std::log, 2},
                      {Routine::Tanh, std::tanh, 4}, {Routine::Erf, std::erf, 4},
                      {Routine::Sin, std::sin, 2},   {Routine::Cos, std::cos, 2}};
  for (const Row& row : rows) {
    const std::vector<float> out = run(row.kind, in);
    for (size_t i = 0; i < in.size(); ++i) {
      const double exact = row.exact(in[i]);
      const auto rounded = static_cast<float>(exact);
      const bool close = std::abs(out[i] - exact) <=
                         row.epsilons * FLT_EPSILON * std::max<double>(std::abs(exact), FLT_MIN);
      const bool right = std::isnan(exact) ? std::isnan(out[i])
                                           : (out[i] == rounded || close) &&
                                                 std::signbit(out[i]) == std::signbit(exact);
      ASSERT_TRUE(right) << info(row.kind).name << "(" << in[i] << ") = " << out[i] << ", not "
                         << exact;
    }
  }
}

TEST_P(Routines, ElementaryFunctionsKeepTheirErrorBounds) {
  check_error_bounds(sample_of_all_floats(1));
}

// It takes minutes. Ask for it with --gtest_also_run_disabled_tests.
TEST_P(Routines, DISABLED_ErrorBoundsHoldForEveryFloat) {
  for (uint64_t first = 0; first < kSampleStride && !HasFailure(); ++first)
    check_error_bounds(sample_of_all_floats(first));
}

TEST_P(Routines, TailsReachOneNoSoonerThanTheyShould) {
  std::vector<float> in(20'000);
  for (size_t i = 0; i < in.size(); ++i) in[i] = 3 + static_cast<float>(i) / 2500;
  const std::vector<float> tanh = run(Routine::Tanh, in), erf = run(Routine::Erf, in);
  for (size_t i = 0; i < in.size(); ++i) {
    const double x = in[i];
    ASSERT_NEAR(tanh[i], std::tanh(x), (x > 6 ? 0.52 : 1) * FLT_EPSILON / 2) << x;
    ASSERT_EQ(erf[i] == 1, static_cast<float>(std::erf(x)) == 1) << x;
  }
}

// A routine that some switch had missed would pass its first operand on.
TEST_P(Routines, OnlyCopyIsTheIdentity) {
#define FIRESTEEL_KIND(name, ...) Routine::name,
  const Routine kinds[] = {FIRESTEEL_POINTWISE_ROUTINES(FIRESTEEL_KIND)
                               FIRESTEEL_ROW_PRIMITIVES(FIRESTEEL_KIND)};
#undef FIRESTEEL_KIND
  const auto check = [&]<typename T>(const LoopRoutines& loop, T /*precision*/) {
    for (const Routine kind : kinds) {
      std::vector<T> a = {-1.3, 0.7, 2.9}, b = {0.4, 0.5, 0.6}, c = {1.5, 1.6, 1.7}, out(3);
      const auto tile = [](std::vector<T>& x) {
        return Tile{reinterpret_cast<float*>(x.data()), 0};
      };
      const Tile tiles[] = {tile(out = a), tile(a), tile(b), tile(c)};
      loop.routine(kind, 0)(tiles, {0, {1, 2, 3}}, 1, 3);
      EXPECT_EQ(out == a, kind == Routine::Copy) << info(kind).name;
    }
  };
  check(*GetParam(), float{});
  check(GetParam()->wide, double{});
}

TEST_P(Routines, RowsOfEveryLength) {
  for (int length = 1; length < 140; ++length) {
    std::vector<float> in(length);
    for (int i = 0; i < length; ++i) in[i] = static_cast<float>(-1 - i);
    EXPECT_EQ(run(Routine::RowSum, in)[0], -length * (length + 1) / 2);
    EXPECT_EQ(run(Routine::RowMax, in)[0], -1);
    EXPECT_NEAR(run(Routine::Softmax, in)[0], (1 - std::exp(-1)) / (1 - std::exp(-length)), 1e-6);
    EXPECT_EQ(run(Routine::Neg, in).back(), length);
    const std::vector<float> constant(length, 100.1F), hidden(length, -INFINITY), zeros(length);
    EXPECT_EQ(run(Routine::RowMean, constant)[0], constant[0]);
    EXPECT_EQ(run(Routine::SafeSoftmax, hidden), zeros);
    in.back() = NAN;
    EXPECT_TRUE(std::isnan(run(Routine::RowMax, in)[0]));
  }
}

TEST_P(Routines, ProductsOfEveryShapeAndLayout) {
  for (const int64_t m : {1, 3, 7, 20, 29, 205}) {
    for (const int64_t n : {1, 16, 37, 130}) {
      for (const int64_t k : {1, 33, 600}) {
        std::vector<float> left(m * k), right(k * n), bias(n);
        for (auto* numbers : {&left, &right, &bias}) {
          for (size_t i = 0; i < numbers->size(); ++i)
            (*numbers)[i] = static_cast<float>(i * i % 7) - 3;
        }
        for (const auto& [right_k, right_n] : {std::pair<int64_t, int64_t>(1, k), {n, 1}}) {
          std::vector<float> out(m * n);
          // The left operand is transposed when the right one is not.
          const int64_t left_m = right_k == 1 ? k : 1, left_k = right_k == 1 ? 1 : m;
          Product product = {left.data(), left_m,  left_k,     right.data(),
                             right_k,     right_n, out.data(), n,
                             m,           n,       k,          {bias.data()}};
          std::vector<float> expected(m * n), packed((n + kProductPanel) * k),
              scratch(kProductScratch);
          for (int64_t i = 0; i < m * n; ++i) {
            expected[i] = bias[i % n];
            for (int64_t j = 0; j < k; ++j)
              expected[i] +=
                  left[i / n * left_m + j * left_k] * right[j * right_k + i % n * right_n];
          }
          GetParam()->multiply(product, scratch.data());
          ASSERT_EQ(out, expected) << m << "x" << k << "x" << n;
          GetParam()->pack(product, packed.data());
          product.packed = packed.data();
          std::ranges::fill(out, NAN);
          GetParam()->multiply(product, scratch.data());
          ASSERT_EQ(out, expected) << "packed " << m << "x" << k << "x" << n;
        }
      }
    }
  }
}

TEST_P(Routines, TransfersConvertAndStride) {
  int64_t integers[] = {1, 0, -2, 0, 0, 0};
  float tile[3];
  bool truths[3];
  GetParam()->gather(Element::Int64)({integers, 0, 2}, {tile, 0}, 1, 3);
  GetParam()->scatter(Element::Bool)({truths, 0, 1}, {tile, 0}, 1, 3);
  EXPECT_EQ(std::vector(tile, tile + 3), (std::vector<float>{1, -2, 0}));
  EXPECT_EQ(std::vector(truths, truths + 3), (std::vector<bool>{true, true, false}));
}

INSTANTIATE_TEST_SUITE_P(EachInstructionSet, Routines,
                         testing::ValuesIn(available().begin(), available().end()),
                         [](const auto& test) { return test.param->name; });

}  // namespace
}  // namespace firesteel::simd
