#include "interpreter/overwritten.h"

namespace firesteel {
namespace {

// Where the dict, or the tensor whose gradient it sets, is among an effect's operands.
std::optional<size_t> owner_in(const Recording::PendingEffect& effect) {
  if (effect.kind == Effect::Kind::SetItem) return 0;
  if (effect.kind == Effect::Kind::SetField && effect.operands[0]->is("torch:Tensor.grad"_object))
    return 1;
  return std::nullopt;
}

}  // namespace

std::vector<Recording::PendingEffect> without_overwritten(Recording& recording) {
  std::vector<Recording::PendingEffect> effects = recording.effects();
  std::map<std::pair<const Value*, std::string_view>, Val> last_values;
  for (auto effect = effects.rbegin(); effect != effects.rend(); ++effect) {
    const std::optional<size_t> owner = owner_in(*effect);
    if (!owner) continue;
    const Val& key = effect->operands[1];
    if (*owner == 0 &&
        !(key->fixed && key->type == &PyUnicode_Type && PyUnicode_IS_ASCII(key->object.get())))
      continue;
    Val& value = effect->operands[2];
    const auto [last, is_last] = last_values.try_emplace(
        {effect->operands[*owner].get(), *owner == 0 ? text_of(key->object.get()) : ""}, value);
    // The effect itself stays, because it may decide the order of a dict's keys.
    if (!is_last && value && value->is_produced())
      value = last->second ? last->second : recording.none();
  }
  return effects;
}

}  // namespace firesteel
