#include "plan/absorb.h"

#include "passes/usage.h"
#include "plan/gather_attention.h"

namespace firesteel {
namespace {

ValueId& result_of(ProductForm& form) { return form.out.value; }
ValueId& result_of(ConvolutionForm& form) { return form.output; }

// `reader` takes the epilogue's result in place of `value`.
void append(Formula& epilogue, const Formula& reader, ValueId value, c10::ScalarType dtype) {
  const Term so_far = epilogue.result(dtype);
  const auto shift = static_cast<int32_t>(epilogue.assignments.size());
  for (Assignment assignment : reader.assignments) {
    for (Term& term : assignment.operands()) {
      if (term.kind == Term::Kind::Local) term.index += shift;
      if (term.is_value(value)) term = so_far;
    }
    epilogue.add(assignment);
  }
}

class Absorber {
 public:
  Absorber(const Graph& graph, KernelChoice& choice)
      : graph_(graph), choice_(choice), usage_(graph) {}

  void run() {
    for (int32_t index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (graph_.nodes[index].op == attend_op()) gather_attention(graph_, usage_, index, choice_);
    }
    for (int32_t index = 0; index < std::ssize(graph_.nodes); ++index) {
      auto* kernel = std::get_if<ByKernel>(&choice_.by_node[index]);
      if (kernel == nullptr || kernel->nodes[0] != index) continue;
      int32_t position = index;
      if (std::holds_alternative<ProductForm>(kernel->form)) {
        take_widening(*kernel);
        position = take_readers<ProductForm>(*kernel);
      } else if (const auto* convolution = std::get_if<ConvolutionForm>(&kernel->form);
                 convolution != nullptr && convolution->written() == convolution->output) {
        take_padding(*kernel);
        position = take_readers<ConvolutionForm>(*kernel);
      }
      if (position != index) std::swap(choice_.by_node[index], choice_.by_node[position]);
    }
  }

 private:
  // Gives the kernel a larger form that also does the node's work, if its target agrees.
  bool take(ByKernel& kernel, int32_t node, Form larger) {
    if (!kernel.target->accepts(graph_, graph_.nodes[kernel.nodes[0]], larger)) return false;
    kernel.form = std::move(larger);
    kernel.nodes.push_back(node);
    choice_.by_node[node] = Absorbed{};
    return true;
  }

  [[nodiscard]] bool is_settled(ValueId value, int32_t node) const {
    return usage_.last_write[graph_.storage(value)] < node;
  }

  // That of the value's one reader, if it is elementwise and gives a new value of the same layout.
  [[nodiscard]] const Formula* only_formula_on(ValueId value) const {
    if (usage_.reads[value] != 1 || usage_.last_reader[value] < 0) return nullptr;
    const Node& reader = graph_.nodes[usage_.last_reader[value]];
    const auto* kernel = std::get_if<ByKernel>(&choice_.by_node[usage_.last_reader[value]]);
    const auto* loop = kernel == nullptr ? nullptr : std::get_if<LoopForm>(&kernel->form);
    if (loop == nullptr || loop->needs_rows || loop->sum_factor || reader.op.schema().is_mutable())
      return nullptr;
    const Layout &before = graph_.layout(value), &after = graph_.layout(reader.results[0]);
    bool reads_it = false;
    loop->formula.for_each_value([&](ValueId read) { reads_it |= read == value; });
    const bool fits = after.dtype == before.dtype && after.matches(before.sizes, before.strides);
    return reads_it && fits ? &loop->formula : nullptr;
  }

  // Of integer weights, which are then read as they lie.
  void take_widening(ByKernel& kernel) {
    ProductForm form = std::get<ProductForm>(kernel.form);
    const ValueId wide = form.right.value;
    const int32_t index = graph_.values[wide].producer;
    if (index < 0 || usage_.reads[wide] != 1 || graph_.storage(wide) != wide) return;
    const Node& node = graph_.nodes[index];
    if ((name_of(node) != "to" && name_of(node) != "_to_copy") || op_info(node.op).foreign) return;
    const ValueId source = node.arguments[0].value();
    if (!suits_form(graph_, source, graph_.layout(wide).device) || !is_settled(source, index) ||
        graph_.layout(source).dtype != c10::kChar ||
        !graph_.layout(source).matches(graph_.layout(wide).sizes, graph_.layout(wide).strides))
      return;
    form.right.value = source;
    form.right.dtype = c10::kChar;
    take(kernel, index, std::move(form));
  }

  void take_padding(ByKernel& kernel) {
    ConvolutionForm form = std::get<ConvolutionForm>(kernel.form);
    const int32_t index = graph_.values[form.input].producer;
    if (index < 0 || usage_.reads[form.input] != 1 || form.weight == kNoValue) return;
    const Node& node = graph_.nodes[index];
    if (name_of(node) != "pad" || op_info(node.op).foreign || node.taped ||
        node.arguments[2].constant.toStringView() != "constant" ||
        node.arguments[3].constant.toOptional<double>().value_or(0) != 0) {
      return;
    }
    const ValueId source = node.arguments[0].value();
    const c10::DimVector widths = node.arguments[1].constant.toDimVector();
    if (std::ssize(widths) > 2 * (graph_.layout(form.input).rank() - 2) || widths.empty() ||
        std::ranges::min(widths) < 0 || !is_settled(source, index) ||
        !suits_form(graph_, source, graph_.layout(form.input).device)) {
      return;
    }
    form.input = source;
    for (size_t i = 0; i < widths.size(); i += 2) form.padding[2 - i / 2] += widths[i];
    take(kernel, index, std::move(form));
  }

  // Gives the node in whose place the kernel has to run, because a residual may come late.
  template <typename SomeForm>
  int32_t take_readers(ByKernel& kernel) {
    const int32_t first = kernel.nodes[0];
    for (int32_t position = first;;) {
      const ValueId value = result_of(std::get<SomeForm>(kernel.form));
      const Formula* formula = only_formula_on(value);
      if (formula == nullptr) return position;
      const int32_t reader = usage_.last_reader[value];
      SomeForm larger = std::get<SomeForm>(kernel.form);
      append(larger.epilogue, *formula, value, graph_.layout(value).dtype);
      result_of(larger) = graph_.nodes[reader].results[0];
      bool waits = false;
      formula->for_each_value([&](ValueId read) { waits |= read != value; });
      const auto stays = [&](ValueId read) {
        return read == result_of(larger) || is_settled(read, first);
      };
      if ((waits && !std::ranges::all_of(values_of(larger), stays)) ||
          !take(kernel, reader, std::move(larger)))
        return position;
      if (waits) position = reader;
    }
  }

  const Graph& graph_;
  KernelChoice& choice_;
  Usage usage_;
};

}  // namespace

void absorb_neighbours(const Graph& graph, KernelChoice& choice) { Absorber(graph, choice).run(); }

}  // namespace firesteel
