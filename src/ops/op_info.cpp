#include "ops/op_info.h"

#include "graph/per_thread.h"
#include "ops/families.h"

namespace firesteel {
namespace {

constexpr std::string_view kPrefix = "aten::", kOwnPrefix = "firesteel::";

const OpTable& table() {
  static const OpTable table = [] {
    OpTable ops;
    add_pointwise_ops(ops);
    add_reduction_ops(ops);
    add_product_ops(ops);
    add_convolution_ops(ops);
    add_group_norm(ops);
    add_transformer_layers(ops);
    add_layout_ops(ops);
    add_factory_ops(ops);
    add_own_ops(ops);
    add_layout_rules(ops);
    add_exposing_rules(ops);
    add_lowering_rules(ops);
    add_pointwise_derivatives(ops);
    add_reduction_derivatives(ops);
    add_product_derivatives(ops);
    add_layout_derivatives(ops);
    return ops;
  }();
  return table;
}

OpInfo describe(const c10::OperatorHandle& op) {
  std::string_view name = op.schema().name();
  name.remove_prefix(kPrefix.size());
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);

  const auto& arguments = op.schema().arguments();
  const bool has_out = std::ranges::any_of(arguments, &c10::Argument::is_out);
  const bool changes_layout =
      op.hasTag(at::Tag::inplace_view) || name == "requires_grad" || name == "set_data";
  // Only a mask makes the shape of an indexed result follow the data, and graphs hold none.
  const bool data_decides = op.hasTag(at::Tag::dynamic_output_shape) && name != "index";
  OpInfo info;
  if (has_out || changes_layout || data_decides) {
    info.op_class = OpClass::Unknown;
  } else if (const OpInfo* listed = table().find(name)) {
    info = *listed;
  } else if (op.hasTag(at::Tag::pointwise)) {
    info.op_class = OpClass::Checked;
  }
  // Some overloads read a size or a position out of a tensor.
  const auto is_tensor = [](const c10::Argument& a) {
    return a.type()->kind() == c10::TypeKind::TensorType;
  };
  const bool lone_condition = name == "where" && arguments.size() == 1;
  const bool reads_position = (name == "narrow" || name == "tensor_split") &&
                              std::ranges::count_if(arguments, is_tensor) > 1;
  if (lone_condition || reads_position) info = {};

  info.pointwise = op.hasTag(at::Tag::pointwise) || (info.pointwise && !has_out);
  info.seeded = op.hasTag(at::Tag::nondeterministic_seeded);
  info.changes_layout = has_out || changes_layout;
  return info;
}

}  // namespace

std::vector<std::string_view> OpTable::split(std::string_view names) {
  std::vector<std::string_view> words;
  while (!names.empty()) {
    words.push_back(names.substr(0, names.find(' ')));
    names.remove_prefix(std::min(words.back().size() + 1, names.size()));
  }
  return words;
}

void OpTable::add(std::string_view names, const OpInfo& info) {
  for (const std::string_view name : split(names)) {
    const bool is_new = by_name_.emplace(name, info).second;
    TORCH_INTERNAL_ASSERT(is_new, "op listed twice: ", name);
  }
}

const OpInfo* OpTable::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &found->second;
}

const OpInfo& op_info(const c10::OperatorHandle& op) {
  static const PerThread<std::unordered_map<c10::OperatorHandle, OpInfo>> by_thread;
  auto& known = by_thread.get();
  if (const auto found = known.find(op); found != known.end()) return found->second;
  // Other ops can be unregistered, and their handles reused.
  static const OpInfo kForeign = {.foreign = true};
  if (op.schema().name().starts_with(kPrefix)) return known.emplace(op, describe(op)).first->second;
  if (!op.schema().name().starts_with(kOwnPrefix)) return kForeign;
  const OpInfo* own = table().find(op.schema().name());
  return own == nullptr ? kForeign : known.emplace(op, *own).first->second;
}

c10::OperatorHandle find_op(std::string_view name) {
  if (name.starts_with(kOwnPrefix)) return own_op(name);
  const size_t dot = std::min(name.find('.'), name.size());
  const std::string overload(name.substr(std::min(dot + 1, name.size())));
  return c10::Dispatcher::singleton().findSchemaOrThrow(
      std::string(kPrefix).append(name.substr(0, dot)).c_str(), overload.c_str());
}

c10::OperatorHandle join_op() { return own_op("firesteel::join_autograd"); }

c10::OperatorHandle exit_mark_op() {
  static const c10::OperatorHandle op = own_op("firesteel::exit_mark");
  return op;
}

std::string_view name_of(const Node& node) {
  const std::string_view name = node.op.schema().name();
  return name.substr(name.find("::") + 2);
}

const Argument* find_argument(const Node& node, std::string_view name) {
  const auto& declared = node.op.schema().arguments();
  for (size_t i = 0; i < declared.size(); ++i) {
    if (declared[i].name() == name) return &node.arguments[i];
  }
  return nullptr;
}

}  // namespace firesteel
