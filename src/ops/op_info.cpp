#include "ops/op_info.h"

#include <c10/util/StringUtil.h>

#include "graph/per_thread.h"
#include "ops/family.h"

namespace firesteel {
namespace {

constexpr std::string_view kPrefix = "aten::", kOwnPrefix = "firesteel::";

const OpRow* find_row(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const OpRow*> rows;
    for (const Family& family : families()) {
      for (const OpRow& row : family.rows) {
        for (const std::string_view word : row.each_name()) {
          const bool is_new = rows.emplace(word, &row).second;
          TORCH_INTERNAL_ASSERT(is_new, "an op has two rows: ", word);
        }
      }
    }
    return rows;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

OpInfo describe(const c10::OperatorHandle& op) {
  std::string_view name = name_of(op);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  const OpRow* row = find_row(name);
  if (row != nullptr && row->covers != nullptr && !row->covers(op.schema())) row = nullptr;

  const bool changes_layout =
      std::ranges::any_of(op.schema().arguments(), &c10::Argument::is_out) ||
      op.hasTag(at::Tag::inplace_view) || name == "requires_grad" || name == "set_data";
  const bool data_decides = op.hasTag(at::Tag::dynamic_output_shape) &&
                            (row == nullptr || row->data_decides_if == nullptr);
  OpInfo info;
  if (!changes_layout && !data_decides) {
    if (op.hasTag(at::Tag::pointwise)) info.op_class = OpClass::Checked;
    if (row != nullptr) info = {*row};
  }
  info.pointwise |= op.hasTag(at::Tag::pointwise);
  info.seeded = op.hasTag(at::Tag::nondeterministic_seeded);
  info.changes_layout = changes_layout;
  info.leaves_uninitialized = name.find("empty") != std::string_view::npos;
  return info;
}

}  // namespace

std::vector<std::string_view> OpRow::each_name() const { return c10::split(names, ' '); }

std::span<const Family> families() {
#define FIRESTEEL_LIST(family) {#family, family##_rows()},
  static const auto& all = *new std::vector<Family>{FIRESTEEL_FAMILIES(FIRESTEEL_LIST)};
#undef FIRESTEEL_LIST
  return all;
}

const OpInfo& op_info(const c10::OperatorHandle& op) {
  static const PerThread<std::unordered_map<c10::OperatorHandle, OpInfo>> by_thread;
  auto& known = by_thread.get();
  if (const auto found = known.find(op); found != known.end()) return found->second;
  // Other ops can be unregistered, and their handles reused.
  static const OpInfo kForeign = {{.foreign = true}};
  if (op.schema().name().starts_with(kPrefix)) return known.emplace(op, describe(op)).first->second;
  if (!op.schema().name().starts_with(kOwnPrefix)) return kForeign;
  const OpRow* own = find_row(op.schema().name());
  if (own == nullptr) return kForeign;
  return known.emplace(op, OpInfo{*own, op.hasTag(at::Tag::nondeterministic_seeded)}).first->second;
}

c10::OperatorHandle find_op(std::string_view name) {
  if (name.starts_with(kOwnPrefix)) return own_op(name);
  const size_t dot = std::min(name.find('.'), name.size());
  const std::string overload(name.substr(std::min(dot + 1, name.size())));
  return c10::Dispatcher::singleton().findSchemaOrThrow(
      std::string(kPrefix).append(name.substr(0, dot)).c_str(), overload.c_str());
}

c10::OperatorHandle join_op() { return own_op("firesteel::join_autograd"); }

c10::OperatorHandle cached_cast_op() {
  static const c10::OperatorHandle op = own_op("firesteel::cached_cast");
  return op;
}

c10::OperatorHandle attend_op() {
  static const c10::OperatorHandle op = own_op("firesteel::attend");
  return op;
}

c10::OperatorHandle exit_mark_op() {
  static const c10::OperatorHandle op = own_op("firesteel::exit_mark");
  return op;
}

std::string_view name_of(const c10::OperatorHandle& op) {
  const std::string_view name = op.schema().name();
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
