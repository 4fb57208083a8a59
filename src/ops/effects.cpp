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

bool overlaps_another_operand(const Graph& graph, const Node& node, ValueId written) {
  bool overlaps = false;
  node.for_each_operand([&](ValueId value) {
    overlaps |= value != written && graph.values[value].storage == graph.values[written].storage;
  });
  return overlaps;
}

}  // namespace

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
  // A number that changes may come to lie outside an integer dtype.
  const bool takes_number =
      has_operand(graph, node, [](const GraphValue& v) { return v.is_number; });
  effects.may_raise = info.op_class == OpClass::Unknown || info.op_class == OpClass::Checked ||
                      (!on_floats && (info.raises_on_integers || takes_number));
  effects.irreversible = info.foreign || effects.draws_random;
  for (const ValueId written : effects.writes) {
    if (!graph.is_external(written)) continue;
    effects.irreversible = true;
    // Neither whether the target is a leaf nor where operands overlap is guarded.
    effects.may_raise |=
        (node.taped && !info.updates_statistics) || overlaps_another_operand(graph, node, written);
  }
  return effects;
}

bool has_static_results(const Graph& graph, const Node& node) {
  const OpInfo& info = op_info(node.op);
  if (info.foreign || info.changes_layout) return false;
  if (node.op.schema().name() == "aten::index") {
    return std::ranges::none_of(node.arguments[1].values, [&](ValueId index) {
      return index != kNoValue && graph.layout(index).item_bytes() == 1;  // A mask.
    });
  }
  // The number of elements that a sparse tensor stores is not part of its layout.
  const bool reads_sparse =
      info.op_class == OpClass::Unknown && has_operand(graph, node, [](const GraphValue& value) {
        return value.layout.strides.size() != value.layout.sizes.size();
      });
  return !reads_sparse && !node.op.hasTag(at::Tag::dynamic_output_shape);
}

bool is_view(const Graph& graph, const Node& node) {
  if (op_info(node.op).op_class != OpClass::View || node.op.schema().is_mutable()) return false;
  const ValueId base = node.arguments[0].value();
  if (base == kNoValue) return false;
  return std::ranges::all_of(node.results, [&](ValueId result) {
    return result == base ||
           (result != kNoValue && graph.layout(base).plain && graph.layout(result).plain &&
            graph.values[result].storage == graph.values[base].storage);
  });
}

}  // namespace firesteel
