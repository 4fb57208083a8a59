// Group norm, by way of sums over each channel's plane, so that channels may lie first or last.
#include <numeric>

#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

class Groups {
 public:
  Groups(const Node& node, const Expr& input)
      : input_(input), sizes_(input.sizes()), count_(node.arguments[1].constant.toInt()) {
    plane.resize(sizes_.size() - 2);
    std::iota(plane.begin(), plane.end(), 2);
    // The second pass also finds the first one's rounding, so that a constant group gives zeros.
    const Expr rough = averaged(input.mean(plane)), deviation = input - rough;
    const Expr squares = (deviation * deviation).mean(plane), excess = deviation.mean(plane);
    const Expr error = averaged(excess), variance = averaged(squares);
    mean_ = rough + error;
    const double epsilon = node.arguments[4].constant.toDouble();
    const Expr spread = variance - error * error;
    inverse = (where(compare("lt", spread, 0), 0, spread) + epsilon).call("rsqrt");
  }

  // Gives each channel of each sample the mean of its group.
  [[nodiscard]] Expr averaged(const Expr& x) const {
    const c10::DimVector grouped = {sizes_[0], count_, sizes_[1] / count_};
    return (x.reshape(grouped).mean({2}).expand(grouped) * 1).reshape(x.sizes());
  }

  [[nodiscard]] Expr spread(const Expr& vector) const {
    c10::DimVector sizes(sizes_.size() - 1, 1);
    sizes[0] = sizes_[1];
    return vector.reshape(sizes);
  }

  // Each pass computes this for itself.
  [[nodiscard]] Expr centered() const { return input_ - mean_; }

  c10::DimVector plane;
  Expr inverse;

 private:
  Expr input_, mean_;
  c10::DimVector sizes_;
  int64_t count_;
};

bool lower(GraphBuilder& b, const Node& node) {
  if (b.operand(node, 0).layout().rank() < 3) return false;
  b.dtype = at::toOpMathType(b.dtype);
  const auto operand = [&](size_t position) { return b.operand(node, position).converted(); };
  const Expr input = operand(0), weight = operand(2), bias = operand(3);
  const Groups groups(node, input);
  const Expr scale = weight ? groups.inverse * groups.spread(weight) : groups.inverse;
  const Expr shift = bias ? groups.spread(bias) : Expr(0);
  b.define_rounded("add.Tensor", {groups.centered() * scale, shift}, node.results[0]);
  return true;
}

bool derive(Derivation& d) {
  if (d.layout(0).rank() < 3) return false;
  const Expr g = d.gradient(), weight = d.operand(2);
  const Groups groups(d.node, d.operand(0));
  const Expr factor = weight ? groups.spread(weight) : Expr(1);
  const Expr by_bias = g.mean(groups.plane);
  const Expr by_weight = (g * groups.centered()).mean(groups.plane) * groups.inverse;
  const int64_t area = g.layout().numel() / by_bias.layout().numel();
  const auto over_samples = [&](const Expr& x) {
    return (x.sum({0}) * area).reshape({g.sizes()[1]});
  };
  d.give(2, [&] { return over_samples(by_weight); });
  d.give(3, [&] { return over_samples(by_bias); });
  return d.give_in(0, d.result_layout(), [&] {
    const Expr shift = groups.averaged(by_bias * factor);
    const Expr slope = groups.averaged(by_weight * factor) * groups.inverse;
    const Expr weighted = g * factor - shift;
    return (weighted - groups.centered() * slope) * groups.inverse;
  });
}

}  // namespace

Rows group_norm_rows() {
  return {
      {.names = "group_norm",
       .op_class = Total,
       .keeps_order = true,
       .derive = derive,
       .precision = Precision::Full,
       .lower = lower},
  };
}

}  // namespace firesteel
