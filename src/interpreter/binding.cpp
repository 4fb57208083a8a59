#include "interpreter/binding.h"

#include "interpreter/containers.h"
#include "interpreter/fields.h"

namespace firesteel {
namespace {

bool bind_keywords(Recording& recording, const Call& call, const Code& code,
                   std::span<Val> variables, const Val& rest) {
  const auto first = code.variable_names.begin() + code.positional_only;
  const auto last = code.variable_names.begin() + code.positional + code.keyword_only;
  size_t index = call.positional();
  for (PyObject* name : tuple_items(call.keywords.get())) {
    const Val& value = call[index++];
    const auto found = std::find_if(
        first, last, [&](const Ref& parameter) { return same_value(parameter.get(), name); });
    if (found != last) {
      if (std::exchange(variables[found - code.variable_names.begin()], value)) return false;
    } else if (rest) {
      set_entry(recording, rest, name_key(recording, name), value);
    } else {
      return false;
    }
  }
  return true;
}

bool bind_defaults(Recording& recording, const Val& function, const Code& code,
                   std::span<Val> variables) {
  for (int32_t i = 0; i < code.positional + code.keyword_only; ++i) {
    if (variables[i]) continue;
    const Val defaults =
        function_part(recording, function, i < code.positional ? kDefaults : kKeywordDefaults);
    if (!defaults) return false;
    variables[i] =
        i < code.positional
            ? item_at(recording, defaults, i - code.positional)
            : find_entry(recording, defaults, name_key(recording, code.variable_names[i].get()));
    if (!variables[i]) return false;
  }
  return true;
}

}  // namespace

bool bind_arguments(Recording& recording, const Call& call, const Code& code,
                    std::span<Val> variables) {
  const auto given = static_cast<ptrdiff_t>(call.positional());
  const ptrdiff_t named = std::min<ptrdiff_t>(given, code.positional);
  if (given > named && !code.takes_rest) return false;
  std::copy_n(call.arguments.begin(), named, variables.begin());
  size_t next = code.positional + code.keyword_only;
  if (code.takes_rest)
    variables[next++] =
        recording.tuple({call.arguments.begin() + named, call.arguments.begin() + given});
  Val rest;
  if (code.takes_keywords) rest = variables[next] = new_dict(recording);
  if (!bind_keywords(recording, call, code, variables, rest) ||
      !bind_defaults(recording, call.callee, code, variables))
    return false;

  int64_t captured = 0;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (code.variables[i] == Variable::Cell) {
      variables[i] = recording.make(ObjectKind::Cell, &PyCell_Type, {variables[i]});
    } else if (code.variables[i] == Variable::Free) {
      variables[i] =
          item_at(recording, function_part(recording, call.callee, kClosure), captured++);
    }
  }
  return true;
}

}  // namespace firesteel
