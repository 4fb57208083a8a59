#include "passes/absorb.h"

#include "ops/op_info.h"
#include "passes/usage.h"

namespace firesteel {
namespace {

using kernels::StepKind;

class Absorber {
 public:
  Absorber(const Graph& graph, KernelChoice& choice)
      : graph_(graph), choice_(choice), usage_(graph) {}

  void run() {
    std::vector<bool> done(graph_.nodes.size());
    for (int32_t index = 0; index < std::ssize(graph_.nodes); ++index) {
      auto& chosen = choice_.by_node[index];
      if (auto* product = std::get_if<ProductForm>(&chosen)) {
        const FormStep* step = only_step_on(product->out.value);
        if (step == nullptr || kernels::info(step->kind).arity != 1) continue;
        product->epilogue.activation = step->kind;
        take_reader(product->out.value);
      } else if (auto* convolution = std::get_if<ConvolutionForm>(&chosen)) {
        if (done[index] || convolution->written() != convolution->output) continue;
        ConvolutionForm form = *convolution;
        chosen = Absorbed{};
        // It runs in place of the last node that it takes, because a residual may come late.
        const int32_t last = extend(form, index);
        choice_.by_node[last] = form;
        done[last] = true;
      }
    }
  }

 private:
  // The one step of the value's one reader, if that gives a new value of the same layout.
  [[nodiscard]] const FormStep* only_step_on(ValueId value) const {
    if (usage_.reads[value] != 1 || usage_.last_reader[value] < 0) return nullptr;
    const Node& reader = graph_.nodes[usage_.last_reader[value]];
    const auto* form = std::get_if<FusedForm>(&choice_.by_node[usage_.last_reader[value]]);
    if (form == nullptr || form->steps.size() != 1 || form->needs_rows || form->sum_factor ||
        reader.op.schema().is_mutable() || !has_layout_of(reader.results[0], value)) {
      return nullptr;
    }
    const auto is_value = [&](const Term& t) {
      return t.kind == Term::Kind::Value && t.index == value;
    };
    return std::ranges::any_of(form->steps[0].operands, is_value) ? form->steps.data() : nullptr;
  }

  [[nodiscard]] bool has_layout_of(ValueId value, ValueId other) const {
    const Layout &a = graph_.layout(value), &b = graph_.layout(other);
    return a.dtype == b.dtype && a.plain && a.matches(b.sizes, b.strides);
  }

  int32_t take_reader(ValueId& value) {
    const int32_t reader = usage_.last_reader[value];
    choice_.by_node[reader] = Absorbed{};
    value = graph_.nodes[reader].results[0];
    return reader;
  }

  [[nodiscard]] bool is_settled(ValueId value, int32_t node) const {
    return value == kNoValue || usage_.last_write[graph_.storage(value)] < node;
  }

  void take_padding(ConvolutionForm& form) {
    const int32_t index = graph_.values[form.input].producer;
    if (index < 0 || usage_.reads[form.input] != 1 || form.weight == kNoValue) return;
    const Node& node = graph_.nodes[index];
    if (name_of(node) != "pad" || node.taped ||
        node.arguments[2].constant.toStringView() != "constant" ||
        node.arguments[3].constant.toOptional<double>().value_or(0) != 0) {
      return;
    }
    const ValueId source = node.arguments[0].value();
    const c10::DimVector widths = node.arguments[1].constant.toDimVector();
    const bool suits =
        form.kind == ConvolutionForm::Kind::Forward || graph_.layout(source).strides[1] == 1;
    if (widths.size() != 4 || std::ranges::min(widths) < 0 || !is_settled(source, index) ||
        !suits || !graph_.layout(source).plain || graph_.layout(source).numel() == 0) {
      return;
    }
    form.input = source;
    form.padding = {form.padding[0] + widths[2], form.padding[1] + widths[0]};
    choice_.by_node[index] = Absorbed{};
  }

  int32_t extend(ConvolutionForm& form, int32_t index) {
    take_padding(form);
    EpilogueForm& epilogue = form.epilogue;
    if (!is_settled(form.input, index) || !is_settled(form.weight, index) ||
        !is_settled(epilogue.bias, index))
      return index;
    const auto take_operand = [&](StepKind kind, bool by_channel, ValueId& slot) {
      const FormStep* step = only_step_on(form.output);
      if (step == nullptr || step->kind != kind) return;
      const Term& first = step->operands[0];
      const Term& other =
          step->operands[first.kind == Term::Kind::Value && first.index == form.output ? 1 : 0];
      if (other.kind != Term::Kind::Value || !is_settled(other.index, index)) return;
      const Layout& layout = graph_.layout(other.index);
      const bool fits = by_channel
                            ? layout.plain && layout.dtype == c10::kFloat &&
                                  broadcast_strides(layout, graph_.layout(form.output).sizes) ==
                                      c10::DimVector{0, 1, 0, 0}
                            : has_layout_of(other.index, form.output);
      if (!fits) return;
      slot = other.index;
      index = take_reader(form.output);
    };
    take_operand(StepKind::Mul, true, epilogue.scale);
    take_operand(StepKind::Add, true, epilogue.shift);
    take_operand(StepKind::Add, false, epilogue.residual);

    const FormStep* step = only_step_on(form.output);
    if (step == nullptr) return index;
    const auto is_bound = [](const Term& t) {
      return t.kind == Term::Kind::Constant && !std::isnan(t.constant);
    };
    if (step->kind == StepKind::Relu) {
      epilogue.low = 0;
    } else if (step->kind == StepKind::Clamp && is_bound(step->operands[1]) &&
               is_bound(step->operands[2])) {
      epilogue.low = static_cast<float>(step->operands[1].constant);
      epilogue.high = static_cast<float>(step->operands[2].constant);
    } else if (kernels::info(step->kind).arity == 1) {
      epilogue.activation = step->kind;
    } else {
      return index;
    }
    return take_reader(form.output);
  }

  const Graph& graph_;
  KernelChoice& choice_;
  Usage usage_;
};

}  // namespace

void absorb_neighbours(const Graph& graph, KernelChoice& choice) { Absorber(graph, choice).run(); }

}  // namespace firesteel
