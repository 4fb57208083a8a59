#include "ops/op_info.h"

#include <mutex>

#include "ops/families.h"

namespace firesteel {
namespace {

constexpr std::string_view kPrefix = "aten::";

const OpTable& table() {
  static const OpTable table = [] {
    OpTable ops;
    add_pointwise_ops(ops);
    add_reduction_ops(ops);
    add_product_ops(ops);
    add_layout_ops(ops);
    add_factory_ops(ops);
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
  OpInfo info;
  if (has_out || changes_layout || op.hasTag(at::Tag::dynamic_output_shape)) {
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

void OpTable::add(std::string_view names, const OpInfo& info) {
  while (!names.empty()) {
    const size_t end = std::min(names.find(' '), names.size());
    const bool is_new = by_name_.emplace(names.substr(0, end), info).second;
    TORCH_INTERNAL_ASSERT(is_new, "op listed twice: ", names.substr(0, end));
    names.remove_prefix(std::min(end + 1, names.size()));
  }
}

const OpInfo* OpTable::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &found->second;
}

const OpInfo& op_info(const c10::OperatorHandle& op) {
  static std::mutex mutex;
  static std::unordered_map<c10::OperatorHandle, OpInfo> known;
  // Other ops can be unregistered, and their handles reused.
  static const OpInfo kForeign = {.foreign = true};
  if (!op.schema().name().starts_with(kPrefix)) return kForeign;
  const std::scoped_lock lock(mutex);
  const auto found = known.find(op);
  return found != known.end() ? found->second : known.emplace(op, describe(op)).first->second;
}

const Argument* find_argument(const Node& node, std::string_view name) {
  const auto& declared = node.op.schema().arguments();
  for (size_t i = 0; i < declared.size(); ++i) {
    if (declared[i].name() == name) return &node.arguments[i];
  }
  return nullptr;
}

}  // namespace firesteel
