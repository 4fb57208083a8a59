#include "interpreter/serializer.h"

#include "interpreter/containers.h"
#include "interpreter/fields.h"

namespace firesteel {

Operand Serializer::operand(const Val& value) {
  const Operand result = enter(value);
  while (!waiting_.empty()) {
    const auto [next, index] = std::move(waiting_.back());
    waiting_.pop_back();
    describe(next, index);
  }
  return result;
}

std::vector<Operand> Serializer::operands(std::span<const Val> values) {
  std::vector<Operand> result;
  for (const Val& value : values) result.push_back(operand(value));
  return result;
}

Invocation Serializer::invocation(const Call& call) {
  return {operand(call.callee), operands(call.arguments), call.keywords};
}

Operand Serializer::enter(const Val& value) {
  if (!value) return {};
  if (const auto found = done_.find(value.get()); found != done_.end()) return found->second;
  if (const auto* tensor = value->if_is<TensorValue>();
      tensor != nullptr && tensor->recipe && built_ == nullptr) {
    tensor->recipe->as<VirtualValue>().attributes = tensor->attributes;
    const Operand made = enter(tensor->recipe);
    entered_.push_back(value);
    return done_[value.get()] = made;
  }
  Operand result = {Operand::Kind::Object, static_cast<int32_t>(blueprint_.objects.size())};
  if (value->is_virtual() && (built_ == nullptr || !built_->has(value))) {
    blueprint_.objects.emplace_back();
    waiting_.emplace_back(value, result.index);
  } else {
    result = leaf(value);
  }
  entered_.push_back(value);
  return done_[value.get()] = result;
}

Operand Serializer::add_constant(Ref object) {
  blueprint_.constants.push_back(std::move(object));
  return {Operand::Kind::Constant, static_cast<int32_t>(blueprint_.constants.size() - 1)};
}

Operand Serializer::leaf_of_node_exit(const Val& value) {
  if (value->is_produced()) {
    recording_.lets_transformed_escape |= is_transformed_tensor(value->object.get());
    recording_.graph().keep_for_exit(value->object.get());
    return Operand::in_register(node_exit_->kept.emplace_back(node_exit_->register_count++));
  }
  const Operand source = recording_.operand(value);
  if (source.kind == Operand::Kind::Constant) return add_constant(value->object);
  node_exit_->borrowed.push_back({source.index, node_exit_->register_count});
  return Operand::in_register(node_exit_->register_count++);
}

Operand Serializer::leaf(const Val& value) {
  if (node_exit_ != nullptr) return leaf_of_node_exit(value);
  if (built_ == nullptr) return recording_.operand(value);
  const Operand source = built_->operand(value);
  const bool can_vary =
      value->type == &PyLong_Type || value->type == &PyFloat_Type || value->type == &PyUnicode_Type;
  if (source.kind == Operand::Kind::Constant && !(scalars_are_inputs_ && can_vary))
    return add_constant(value->object);
  if (value->is_varying()) changing_inputs_.push_back(static_cast<int32_t>(carried_->size()));
  if (value->is_flexible()) flexible_inputs_.push_back(static_cast<int32_t>(carried_->size()));
  carried_->push_back(source);
  return Operand::in_register(static_cast<int32_t>(carried_->size() - 1));
}

void Serializer::describe(const Val& value, int32_t index) {
  const auto& object = value->as<VirtualValue>();
  ObjectPlan plan = {.kind = object.kind,
                     .type = enter(recording_.constant(object.type)),
                     .attributes = enter(object.attributes),
                     .position = object.position,
                     .extent = object.extent};
  if (object.kind == ObjectKind::Dict) {
    for (const Table::Entry& entry : entries_of(value))
      plan.items.insert(plan.items.end(), {enter(entry.key), enter(entry.value)});
  } else {
    for (const Val& item : object.items) plan.items.push_back(enter(item));
  }
  for (const Field& field : object.fields) {
    if (field.descriptor && field.value)
      plan.fields.insert(plan.fields.end(), {enter(field.descriptor), enter(field.value)});
  }
  if (built_ == nullptr)
    plan.home = node_exit_ != nullptr ? node_exit_->register_count++ : recording_.new_register();
  blueprint_.objects[index] = std::move(plan);
}

Restorer::Restorer(Recording& recording, const Blueprint& blueprint)
    : recording_(recording), blueprint_(blueprint) {
  for (const ObjectPlan& plan : blueprint.objects) {
    auto& object =
        objects_.emplace_back(recording.make(plan.kind, as_type(value(plan.type)->object.get())))
            ->as<VirtualValue>();
    object.position = plan.position;
    object.extent = plan.extent;
  }
  for (size_t i = 0; i < objects_.size(); ++i) {
    const ObjectPlan& plan = blueprint.objects[i];
    auto& object = objects_[i]->as<VirtualValue>();
    for (const Operand item : plan.items) object.items.push_back(value(item));
    object.attributes = value(plan.attributes);
    for (size_t j = 0; j < plan.fields.size(); j += 2)
      write_field(recording, objects_[i], value(plan.fields[j]), value(plan.fields[j + 1]));
  }
  // Keys may be tuples, which have their items only now.
  for (const Val& object : objects_) rebuild_table(recording, object);
}

Val Restorer::value(Operand operand) {
  switch (operand.kind) {
    case Operand::Kind::Null: return {};
    case Operand::Kind::Constant: return recording_.constant(blueprint_.constants[operand.index]);
    case Operand::Kind::Object: return objects_[operand.index];
    case Operand::Kind::Register: break;
  }
  Val& input = inputs_[operand.index];
  if (!input) input = recording_.input(operand.index);
  return input;
}

}  // namespace firesteel
