#include "cuda/loop.h"

#include <bit>
#include <map>
#include <numeric>

#include "plan/dimensions.h"

namespace firesteel::cuda {
namespace {

using Instruction = Loop::Instruction;
using Kind = Instruction::Kind;
using enum Primitive;

Loop::Access access_to(const Graph& graph, ValueId value, const Layout& layout,
                       c10::IntArrayRef domain) {
  return {value, layout.dtype, layout.broadcast_strides(domain),
          graph.is_external(value) ? 0 : layout.offset, layout.span()};
}

class Translator {
 public:
  Translator(const Graph& graph, const Group& group, Loop& loop)
      : graph_(graph), group_(group), loop_(loop) {}

  void run() {
    for (const Group::Entry& entry : group_.entries) locals_.push_back(translate(entry));
    for (const Group::Definition& definition : group_.definitions) {
      Layout layout = graph_.layout(definition.value);
      if (definition.sum_factor) {
        layout = layout.contiguous(definition.reshaped);
      } else if (!definition.reshaped.empty()) {
        layout.sizes = definition.reshaped;
        layout.strides.push_back(1);
      }
      loop_.outputs.push_back(
          {access_to(graph_, definition.value, layout, group_.domain),
           definition.sum_factor ? widened(definition.entry) : locals_[definition.entry],
           definition.sum_factor});
    }
  }

 private:
  int32_t add(Instruction instruction) {
    loop_.instructions.push_back(std::move(instruction));
    return static_cast<int32_t>(loop_.instructions.size() - 1);
  }
  int32_t call(Primitive primitive, c10::ScalarType dtype, c10::SmallVector<int32_t, 3> operands) {
    return add({Kind::Call, dtype, std::move(operands), primitive});
  }
  int32_t call(Primitive primitive, c10::SmallVector<int32_t, 3> operands) {
    return call(primitive, loop_.precision, std::move(operands));
  }
  int32_t reduce(Kind kind, int32_t terms) { return add({kind, loop_.precision, {terms}}); }
  int32_t mean(int32_t terms) {
    const auto length = static_cast<double>(group_.domain.back());
    return call(Div, {reduce(Kind::Sum, terms),
                      add({.kind = Kind::Constant, .dtype = loop_.precision, .constant = length})});
  }

  // The terms of a sum are added in the loop's precision.
  int32_t widened(int32_t entry) {
    const int32_t terms = locals_[entry];
    return loop_.instructions[terms].dtype == loop_.precision ? terms : call(Cast, {terms});
  }

  int32_t once(Kind kind, c10::ScalarType dtype, uint64_t key, c10::function_ref<int32_t()> make) {
    const auto [known, is_new] = known_.try_emplace({kind, dtype, key});
    if (is_new) known->second = make();
    return known->second;
  }

  int32_t constant(c10::ScalarType dtype, double number) {
    return once(Kind::Constant, dtype, std::bit_cast<uint64_t>(number),
                [&] { return add({.kind = Kind::Constant, .dtype = dtype, .constant = number}); });
  }

  int32_t read(Kind kind, Loop::Access access, c10::SmallVector<int32_t, 3> operands = {}) {
    // Any byte but zero is true.
    const bool is_bool = access.dtype == c10::kBool;
    if (is_bool) access.dtype = c10::kByte;
    const int32_t loaded = add(
        {kind, access.dtype, std::move(operands), Copy, static_cast<int32_t>(loop_.inputs.size())});
    loop_.inputs.push_back(std::move(access));
    return is_bool ? call(Cast, c10::kBool, {loaded}) : loaded;
  }

  int32_t operand(const Term& term) {
    if (term.kind == Term::Kind::Local) return locals_[term.index];
    if (term.kind == Term::Kind::Constant) return constant(term.dtype, term.constant);
    return once(Kind::Load, term.dtype, term.index, [&] {
      if (graph_.values[term.index].is_number)
        return add({.kind = Kind::Number, .dtype = term.dtype, .source = term.index});
      return read(Kind::Load,
                  access_to(graph_, term.index, graph_.layout(term.index), group_.domain));
    });
  }

  int32_t take(const Assignment& entry) {
    const ValueId value = entry.terms[0].index;
    const Layout& layout = graph_.layout(value);
    const auto dim = static_cast<size_t>(entry.terms[2].constant);
    Loop::Access table = access_to(graph_, value, layout, group_.domain);
    table.step = std::exchange(table.strides[dim], 0);
    table.bound = layout.sizes[dim];
    return read(Kind::Take, std::move(table), {operand(entry.terms[1])});
  }

  int32_t softmax(Primitive kind, int32_t x) {
    const int32_t top = reduce(Kind::Max, x), shifted = call(Sub, {x, top});
    const int32_t weight = call(Exp, {shifted}), total = reduce(Kind::Sum, weight);
    if (kind == LogSoftmax) return call(Sub, {shifted, call(Log, {total})});
    const int32_t share = call(Div, {weight, total});
    if (kind == Softmax) return share;
    const int32_t is_masked = call(Equal, c10::kBool, {top, constant(loop_.precision, -INFINITY)});
    return call(Select, {is_masked, constant(loop_.precision, 0), share});
  }

  // The second mean takes out the rounding of the first, so that a constant row gives zeros.
  int32_t standardize(int32_t x, int32_t epsilon) {
    const int32_t rough = call(Sub, {x, mean(x)}), error = mean(rough);
    const int32_t variance =
        call(Sub, {mean(call(Mul, {rough, rough})), call(Mul, {error, error})});
    const int32_t scale = call(Rsqrt, {call(Add, {call(Relu, {variance}), epsilon})});
    return call(Mul, {call(Sub, {rough, error}), scale});
  }

  int32_t translate(const Assignment& entry) {
    if (entry.primitive == Take) return take(entry);
    c10::SmallVector<int32_t, 3> operands;
    for (const Term& term : entry.operands()) operands.push_back(operand(term));
    switch (entry.primitive) {
      case Copy: return operands[0];
      case RowSum: return reduce(Kind::Sum, operands[0]);
      case RowMean: return mean(operands[0]);
      case RowMax: return reduce(Kind::Max, operands[0]);
      case Softmax:
      case SafeSoftmax:
      case LogSoftmax: return softmax(entry.primitive, operands[0]);
      case Standardize: return standardize(operands[0], operands[1]);
      default: return call(entry.primitive, entry.dtype, std::move(operands));
    }
  }

  const Graph& graph_;
  const Group& group_;
  Loop& loop_;
  std::vector<int32_t> locals_;  // By entry.
  std::map<std::tuple<Kind, c10::ScalarType, uint64_t>, int32_t> known_;
};

// The first sum decides. The dimensions that it keeps go first, unless it adds along the innermost.
void divide_dimensions(Loop& loop, std::span<c10::DimVector* const> strides) {
  const auto sum =
      std::ranges::find_if(loop.outputs, [](const auto& o) { return o.sum_factor.has_value(); });
  loop.has_teams = loop.needs_rows || (sum != loop.outputs.end() && sum->strides[0] == 0);
  if (loop.has_teams) return;
  loop.column_dims = loop.sizes.size();
  if (sum == loop.outputs.end()) return;
  c10::DimVector order(loop.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t* summed = std::stable_partition(
      order.begin(), order.end(), [&](int64_t dim) { return sum->strides[dim] != 0; });
  loop.column_dims = summed - order.begin();
  const auto reorder = [&](c10::DimVector* by_dim) {
    const c10::DimVector old = *by_dim;
    for (size_t i = 0; i < order.size(); ++i) (*by_dim)[i] = old[order[i]];
  };
  reorder(&loop.sizes);
  std::ranges::for_each(strides, reorder);
}

}  // namespace

const char* type_name(c10::ScalarType dtype) {
  constexpr std::pair<c10::ScalarType, const char*> kNames[] = {
      {c10::kFloat, "float"},      {c10::kDouble, "double"}, {c10::kBFloat16, "BFloat16"},
      {c10::kHalf, "Half"},        {c10::kBool, "bool"},     {c10::kByte, "Byte"},
      {c10::kChar, "signed char"}, {c10::kShort, "short"},   {c10::kInt, "int"},
      {c10::kLong, "Long"}};
  for (const auto& [known, name] : kNames) {
    if (known == dtype) return name;
  }
  return nullptr;
}

Loop::Loop(const Graph& graph, const Group& group)
    : precision(group.precision), needs_rows(group.needs_rows) {
  Translator(graph, group, *this).run();
  std::vector<c10::DimVector*> strides;
  strides.reserve(outputs.size() + inputs.size());
  for (Output& output : outputs) strides.push_back(&output.strides);
  for (Access& input : inputs) strides.push_back(&input.strides);
  sizes = merge_dimensions(group.domain, strides, needs_rows, 1);
  divide_dimensions(*this, strides);

  for (Instruction& each : instructions) {
    if (each.kind == Kind::Load || each.kind == Kind::Take)
      each.is_uniform = inputs[each.source].strides[0] == 0;
    for (const int32_t operand : each.operands) {
      each.is_uniform &= each.reduces() || instructions[operand].is_uniform;
      each.stage = std::max(each.stage, instructions[operand].stage + (each.reduces() ? 1 : 0));
    }
  }
}

}  // namespace firesteel::cuda
