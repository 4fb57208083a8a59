#include "plan/group.h"

#include <unordered_set>

namespace firesteel {

Group::Definition* Group::find_definition(ValueId value) {
  const auto found = std::ranges::find(definitions, value, &Definition::value);
  return found == definitions.end() ? nullptr : &*found;
}

void Group::add_load(ValueId value) {
  if (std::ranges::find(loads, value) == loads.end()) loads.push_back(value);
}

void Group::add(const Graph& graph, int32_t node, const LoopForm& form) {
  nodes.push_back(node);
  const auto shift = static_cast<int32_t>(entries.size());
  for (Assignment assignment : form.formula.assignments) {
    bool only_row_operands = form.needs_rows;
    for (Term& term : assignment.operands()) {
      if (term.kind == Term::Kind::Local) {
        term.index += shift;
      } else if (term.kind == Term::Kind::Table) {
        tables.push_back(term.index);
      } else if (term.kind == Term::Kind::Value && !graph.values[term.index].is_number) {
        if (const Definition* definition = find_definition(term.index)) {
          term = {Term::Kind::Local, term.dtype, definition->entry};
        } else {
          add_load(term.index);
          only_row_operands = false;
        }
      }
      if (term.kind == Term::Kind::Local) only_row_operands &= entries[term.index].per_row;
    }
    entries.push_back({assignment, info(assignment.primitive).reduces() || only_row_operands ||
                                       form.domain != domain});
  }
  needs_rows |= form.needs_rows;

  const Node& added = graph.nodes[node];
  const bool in_place = added.op.schema().is_mutable();
  const auto last = static_cast<int32_t>(entries.size() - 1);
  if (Definition* definition = find_definition(added.results[0])) {
    definition->entry = last;
    definition->modified |= !added.keeps_version;
  } else {
    definitions.push_back({added.results[0], last, form.reshaped, !in_place,
                           in_place && !added.keeps_version, form.sum_factor});
  }
}

void Group::merge(Group other) {
  const auto shift = static_cast<int32_t>(entries.size());
  for (Entry& entry : other.entries) {
    for (Term& term : entry.operands()) term.index += term.kind == Term::Kind::Local ? shift : 0;
    entries.push_back(entry);
  }
  for (Definition& definition : other.definitions) {
    definition.entry += shift;
    definitions.push_back(std::move(definition));
  }
  for (const ValueId value : other.loads) add_load(value);
  tables.insert(tables.end(), other.tables.begin(), other.tables.end());
  nodes.insert(nodes.end(), other.nodes.begin(), other.nodes.end());
  needs_rows |= other.needs_rows;
}

void Group::prune() {
  std::vector<bool> needed(entries.size());
  for (const Definition& definition : definitions) needed[definition.entry] = true;
  std::unordered_set<ValueId> read;
  for (size_t index = entries.size(); index-- > 0;) {
    if (!needed[index]) continue;
    for (const Term& term : entries[index].operands()) {
      if (term.kind == Term::Kind::Local) needed[term.index] = true;
      if (term.kind == Term::Kind::Value || term.kind == Term::Kind::Table) read.insert(term.index);
    }
  }
  for (std::vector<ValueId>* list : {&loads, &tables})
    std::erase_if(*list, [&](ValueId value) { return !read.contains(value); });

  std::vector<int32_t> moved_to(entries.size());
  int32_t kept = 0;
  for (size_t index = 0; index < entries.size(); ++index) {
    if (!needed[index]) continue;
    for (Term& term : entries[index].operands()) {
      if (term.kind == Term::Kind::Local) term.index = moved_to[term.index];
    }
    entries[kept] = entries[index];
    moved_to[index] = kept++;
  }
  entries.erase(entries.begin() + kept, entries.end());
  for (Definition& definition : definitions) definition.entry = moved_to[definition.entry];
}

Values values_of(const Group& group) {
  Values values(group.loads.begin(), group.loads.end());
  values.append(group.tables.begin(), group.tables.end());
  for (const Group::Definition& definition : group.definitions) values.push_back(definition.value);
  return values;
}

}  // namespace firesteel
