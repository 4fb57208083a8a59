#include "ops/effects.h"

#include "ops/op_info.h"

namespace firesteel {
namespace {

bool is_switched_off(const Node& node, std::initializer_list<std::string_view> switches) {
  return std::ranges::any_of(switches, [&](std::string_view name) {
    const Argument* argument = find_argument(node, name);
    if (argument == nullptr || argument->kind != Argument::Kind::Constant) return false;
    return argument->constant.isScalar() && !argument->constant.toScalar().toBool();
  });
}

bool has_operand(const Graph& graph, const Node& node, bool (*test)(const GraphValue&)) {
  bool found = false;
  node.for_each_operand([&](ValueId value) { found = found || test(graph.values[value]); });
  return found;
}

bool reads_sparse(const Graph& graph, const Node& node) {
  return has_operand(graph, node, [](const GraphValue& value) { return value.layout.is_sparse(); });
}

template <typename T>
NumberRange range_of() {
  using Limits = std::numeric_limits<T>;
  // The largest int64 rounds up as a double.
  constexpr double kExact = 0x1p62;
  const auto low = static_cast<double>(Limits::lowest()), high = static_cast<double>(Limits::max());
  if (Limits::is_integer) return {std::max(low, -kExact), std::min(high, kExact), false};
  return {low, high, true};
}

NumberRange range_of(c10::ScalarType dtype) {
  static const std::pair<c10::ScalarType, NumberRange> kRanges[] = {
      {c10::kBool, {}},
      {c10::kDouble, {}},
      {c10::kFloat, range_of<float>()},
      {c10::kBFloat16, range_of<c10::BFloat16>()},
      {c10::kHalf, range_of<c10::Half>()},
      {c10::kLong, range_of<int64_t>()},
      {c10::kInt, range_of<int32_t>()},
      {c10::kShort, range_of<int16_t>()},
      {c10::kChar, range_of<int8_t>()},
      {c10::kByte, range_of<uint8_t>()}};
  for (const auto& [known, range] : kRanges) {
    if (known == c10::toRealValueType(dtype)) return range;
  }
  return {1, 0, false};
}

}  // namespace

void NumberRange::narrow_to(const NumberRange& other) {
  *this = {std::max(low, other.low), std::min(high, other.high),
           beyond_finite && other.beyond_finite};
}

NumberRange number_range(const Graph& graph, const Node& node) {
  NumberRange range;
  for (const ValueId result : node.results) {
    if (result != kNoValue) range.narrow_to(range_of(graph.layout(result).dtype));
  }
  // A comparison works in the dtype of its operands.
  node.for_each_operand([&](ValueId value) {
    const GraphValue& operand = graph.values[value];
    if (!operand.is_number && !c10::isIntegralType(operand.layout.dtype, /*includeBool=*/true))
      range.narrow_to(range_of(operand.layout.dtype));
  });
  return range;
}

bool overlaps_another_operand(const Graph& graph, const Node& node, ValueId written) {
  bool overlaps = false;
  node.for_each_operand([&](ValueId value) {
    overlaps |= value != written && graph.values[value].storage == graph.values[written].storage;
  });
  return overlaps;
}

Effects effects_of(const Graph& graph, const Node& node) {
  const OpInfo& info = op_info(node.op);
  Effects effects;
  const auto& declared = node.op.schema().arguments();
  const bool updates_statistics = (info.updates_statistics || info.op_class == OpClass::Unknown) &&
                                  !is_switched_off(node, {"training", "use_input_stats"});
  for (size_t i = 0; i < declared.size(); ++i) {
    const c10::AliasInfo* alias = declared[i].alias_info();
    if ((alias != nullptr && alias->isWrite()) ||
        (updates_statistics && declared[i].name().starts_with("running_"))) {
      for (const ValueId value : node.arguments[i].values) {
        if (value != kNoValue) effects.writes.push_back(value);
      }
    }
  }
  effects.draws_random =
      info.seeded && !is_switched_off(node, {"train", "training", "dropout", "dropout_p"});

  const bool on_floats = has_operand(graph, node, [](const GraphValue& value) {
    return !value.is_number && c10::isFloatingType(value.layout.dtype);
  });
  // What a sparse tensor stores is no part of its layout, and it may lie in anyone's memory.
  const bool on_sparse = reads_sparse(graph, node);
  effects.may_raise = info.op_class == OpClass::Unknown || info.op_class == OpClass::Checked ||
                      on_sparse || (!on_floats && info.raises_on_integers) ||
                      (info.raises_on_numbers &&
                       has_operand(graph, node, [](const GraphValue& v) { return v.is_number; })) ||
                      (info.raises_if != nullptr && info.raises_if(graph, node));
  effects.irreversible =
      info.foreign || effects.draws_random || (on_sparse && !effects.writes.empty());
  for (const ValueId written : effects.writes) {
    if (!graph.is_external(written)) continue;
    effects.irreversible = true;
    // Neither whether the target is a leaf nor where operands overlap is guarded.
    effects.may_raise |=
        (node.taped && !info.updates_statistics) || overlaps_another_operand(graph, node, written);
  }
  return effects;
}

bool shows_without_draws(const Graph& graph, const Node& node) {
  const Effects effects = effects_of(graph, node);
  return effects.irreversible &&
         (!effects.draws_random || std::ranges::any_of(effects.writes, [&](ValueId written) {
           return graph.is_external(written);
         }));
}

bool has_static_results(const Graph& graph, const Node& node) {
  const OpInfo& info = op_info(node.op);
  if (info.foreign || info.changes_layout) return false;
  if (info.data_decides_if != nullptr) return !info.data_decides_if(graph, node);
  // How many elements a sparse tensor stores is no part of its layout.
  if (info.op_class == OpClass::Unknown && reads_sparse(graph, node)) return false;
  return !node.op.hasTag(at::Tag::dynamic_output_shape);
}

bool may_pin(const Node& node) {
  return std::ranges::any_of(std::array{"pin_memory", "non_blocking"}, [&](const char* name) {
    const c10::IValue flag = constant_of(node, name);
    return flag.isBool() && flag.toBool();
  });
}

bool is_view(const Graph& graph, const Node& node) {
  const OpInfo& info = op_info(node.op);
  if (info.op_class != OpClass::View || node.op.schema().is_mutable()) return false;
  if (info.raises_if != nullptr && info.raises_if(graph, node)) return false;
  const ValueId base = node.arguments[0].value();
  if (base == kNoValue) return false;
  return std::ranges::all_of(node.results, [&](ValueId result) {
    return result == base || (result != kNoValue && graph.layout(base).is_readable() &&
                              graph.layout(result).is_readable() &&
                              graph.values[result].storage == graph.values[base].storage);
  });
}

}  // namespace firesteel
