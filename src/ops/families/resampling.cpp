// Images at another size. Which pixels count, and how much, is asked of ATen's own functions.
#include <ATen/native/UpSample.h>

#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

bool is_linear(const Node& node) { return name_of(node).starts_with("upsample_bilinear"); }

std::optional<double> scale_of(const Node& node, size_t axis) {
  const c10::IValue both = constant_of(node, "scale_factors");
  if (both.isDoubleList()) return both.toDoubleVector()[axis];
  return constant_of(node, axis == 0 ? "scales_h" : "scales_w").toOptional<double>();
}

// Empty where ATen's kernels differ among themselves.
std::vector<ResampleForm::Term> terms_along(const Node& node, size_t axis, int64_t from,
                                            int64_t to) {
  namespace aten = at::native;
  const std::optional<double> scale = scale_of(node, axis);
  std::vector<ResampleForm::Term> terms;
  if (is_linear(node)) {
    const bool aligns = constant_of(node, "align_corners").toBool();
    const auto ratio = aten::area_pixel_compute_scale<float>(from, to, aligns, scale);
    for (int64_t i = 0; i < to; ++i) {
      ResampleForm::Term low = {i}, high = {i};
      aten::compute_source_index_and_lambda<float, float>(low.from, high.from, low.weight,
                                                          high.weight, ratio, i, from, to, aligns);
      terms.insert(terms.end(), {low, high});
    }
    return terms;
  }
  const auto ratio = aten::compute_scales_value<float>(scale, from, to);
  for (int64_t i = 0; i < to; ++i) {
    terms.push_back({i, aten::nearest_idx(i, from, to, scale), 1});
    if (terms.back().from != aten::nearest_neighbor_compute_source_index(ratio, i, from)) return {};
  }
  return terms;
}

template <bool IsGradient>
std::optional<ResampleForm> resample(const Graph& graph, const Node& node) {
  ResampleForm form = {node.arguments[0].value(), node.results[0]};
  const Layout& result = graph.layout(form.output);
  if (!suits_form(graph, form.input, result.device)) return std::nullopt;
  for (const size_t axis : {0, 1}) {
    int64_t from = graph.layout(form.input).sizes[axis + 2], to = result.sizes[axis + 2];
    if (IsGradient) std::swap(from, to);
    form.terms[axis] = terms_along(node, axis, from, to);
    if (form.terms[axis].empty()) return std::nullopt;
    for (ResampleForm::Term& term : form.terms[axis]) {
      if (IsGradient) std::swap(term.from, term.to);
    }
  }
  return form;
}

bool resample(Derivation& d) {
  return d.give(0, [&] {
    const Layout& input = d.layout(0);
    Expr g = d.gradient();
    if (d.is_reordered(0)) g = g.laid_out(g.layout().channels_last());
    const Layout given = g.layout();
    const bool is_last =
        d.is_reordered(0) || c10::is_channels_last_strides_2d<int64_t>(given.sizes, given.strides);
    std::vector<Expr> arguments = {g, c10::IntArrayRef(given.sizes).slice(2), input.sizes};
    if (is_linear(d.node)) arguments.push_back(d.operand("align_corners"));
    for (const size_t axis : {0, 1}) arguments.push_back(Expr::of_constant(scale_of(d.node, axis)));
    return d.builder.call_giving(std::string(name_of(d.node)) + "_backward", arguments,
                                 {is_last ? input.channels_last() : input.contiguous()})[0];
  });
}

}  // namespace

Rows resampling_rows() {
  return {
      {.names = "upsample_nearest2d upsample_bilinear2d",
       .op_class = Total,
       .keeps_order = true,
       .derive = resample,
       .resample = resample<false>},
      {.names = "upsample_nearest2d_backward upsample_bilinear2d_backward",
       .op_class = Total,
       .resample = resample<true>},
  };
}

}  // namespace firesteel
