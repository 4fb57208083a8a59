// Which nodes need an exit of their own.
#include "ops/op_info.h"
#include "recorder/state.h"

namespace firesteel {

// Whether the call changes what a later check may read: a history, or what a sparse tensor
// stores.
bool GraphRecorder::State::changes_more_than_data(const Node& node, const Effects& effects) const {
  return std::ranges::any_of(effects.writes, [&](ValueId written) {
    return graph_.layout(written).is_sparse() ||
           (node.taped && graph_.is_external(written) && !op_info(node.op).updates_statistics);
  });
}

// After an error the interpreter starts the segment again, unless something shows of it already.
// From then on a node that may raise needs an exit, or its call is left out.
GraphRecorder::ExitKind GraphRecorder::State::give_exit(const Call& call, std::span<Node> nodes,
                                                        bool has_shown) {
  bool needs_exit = false, is_unknown = false, can_repeat = true, is_allowed = call.may_have_exit;
  for (Node& node : nodes) {
    const OpInfo& info = op_info(node.op);
    const Effects effects = effects_of(graph_, node);
    has_shown |= shows(node, effects) && !is_view(graph_, node);
    can_repeat &= effects.writes.empty() && !effects.irreversible;
    if (!has_shown || !(effects.may_raise || (info.raises_on_numbers && call.has_varying())))
      continue;
    node.exit = static_cast<int32_t>(graph_.exits.size());
    needs_exit = true;
    is_unknown |= info.op_class == OpClass::Unknown;
    is_allowed &= !changes_more_than_data(node, effects);
  }
  if (!needs_exit) return ExitKind::None;
  if (!is_allowed || (is_unknown && !can_repeat)) leave_out("may_raise_after_work"_reason);
  return is_unknown ? ExitKind::RepeatsCall : ExitKind::Raises;
}

}  // namespace firesteel
