#include "passes/unzip_lists.h"

#include <unordered_set>

#include "ops/effects.h"
#include "ops/graph_builder.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

struct Twin {
  std::string_view of_lists, name;
  std::string_view with_tensor, with_number;  // Overloads, by the last operand.
};

constexpr std::string_view kPrefix = "_foreach_";
constexpr Twin kTwins[] = {{"add", "add", "Tensor", "Tensor"},
                           {"sub", "sub", "Tensor", "Tensor"},
                           {"mul", "mul", "Tensor", "Tensor"},
                           {"div", "div", "Tensor", "Tensor"},
                           {"lerp", "lerp", "Tensor", "Scalar"},
                           {"maximum", "clamp_min", "Tensor", ""},
                           {"clamp_min", "clamp_min", "Tensor", ""},
                           {"clamp_max", "clamp_max", "Tensor", ""},
                           {"neg", "neg"},
                           {"sqrt", "sqrt"},
                           {"zero", "zero"},
                           {"addcmul", "addcmul"},
                           {"addcdiv", "addcdiv"}};

// Empty for any other op.
std::string twin_of(const Node& node) {
  std::string_view name = name_of(node);
  if (!name.starts_with(kPrefix) || op_info(node.op).op_class != OpClass::Total) return {};
  const bool in_place = name.ends_with('_');
  name = name.substr(kPrefix.size(), name.size() - kPrefix.size() - (in_place ? 1 : 0));
  const Twin* twin = std::ranges::find(kTwins, name, &Twin::of_lists);
  if (twin == std::end(kTwins)) return {};
  const bool takes_tensor = node.arguments.back().kind == Argument::Kind::TensorList;
  return c10::str(twin->name, in_place ? "_." : ".",
                  takes_tensor ? twin->with_tensor : twin->with_number);
}

Argument item_of(const Argument& argument, size_t position) {
  const bool is_listed = argument.value() == kNoValue && !argument.values.empty();
  if (is_listed && argument.values[position] != kNoValue)
    return Argument::of_value(argument.values[position]);
  if (!argument.constant.isList()) return argument;
  return Argument::of_constant(argument.constant.toListRef()[position]);
}

class Unzipper {
 public:
  Unzipper(Graph& graph, HasKernels has_kernels) : graph_(graph), has_kernels_(has_kernels) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const bool suits = suits_loops(node);
      if (!suits || !joins_run(node)) {
        finish_run();
        if (!suits || !joins_run(node)) {
          finish_run();
          graph_.append(std::move(node));
          continue;
        }
      }
      run_.push_back(std::move(node));
    }
    finish_run();
  }

 private:
  static constexpr size_t kSeveral = SIZE_MAX;

  static const auto& first_list(const Node& node) { return node.arguments[0].values; }
  [[nodiscard]] c10::Device device_of(const Node& node) const {
    return graph_.layout(first_list(node)[0]).device;
  }

  // Otherwise one launch would become many.
  [[nodiscard]] bool suits_loops(const Node& node) const {
    if (twin_of(node).empty() || node.taped || node.exit >= 0 || first_list(node).empty() ||
        !has_kernels_(graph_, device_of(node)) || effects_of(graph_, node).may_raise)
      return false;
    for (size_t position = 0; position < first_list(node).size(); ++position) {
      const Layout& first = graph_.layout(first_list(node)[position]);
      if (!c10::isFloatingType(first.dtype) || first.item_bytes() == 1 || !first.dense())
        return false;
      for (const Argument& argument : node.arguments) {
        const Argument item = item_of(argument, position);
        const Layout* other = graph_.layout(item);
        if (item.constant.isComplexDouble() || item.constant.isTensor() ||
            (other != nullptr &&
             !(suits_form(graph_, item.value(), device_of(node)) && other->dtype == first.dtype &&
               (other->rank() == 0 || other->sizes == first.sizes))))
          return false;
      }
    }
    return true;
  }

  // The order can change only while memory that is written belongs to one position of the lists.
  bool joins_run(const Node& node) {
    if (!run_.empty() && (first_list(node).size() != first_list(run_[0]).size() ||
                          device_of(node) != device_of(run_[0])))
      return false;
    const auto touch = [&](ValueId value, size_t position) {
      const auto [known, is_new] = positions_.try_emplace(graph_.storage(value), position);
      if (known->second != position) known->second = kSeveral;
    };
    for (size_t position = 0; position < first_list(node).size(); ++position) {
      for (const Argument& argument : node.arguments) {
        const Argument item = item_of(argument, position);
        if (graph_.layout(item) != nullptr) touch(item.value(), position);
      }
      const ValueId written =
          node.results.empty() ? first_list(node)[position] : node.results[position];
      touch(written, position);
      written_.insert(graph_.storage(written));
    }
    return std::ranges::none_of(written_, [&](ValueId v) { return positions_.at(v) == kSeveral; });
  }

  void finish_run() {
    std::vector<std::string> twins;
    std::ranges::transform(run_, std::back_inserter(twins), twin_of);
    for (size_t position = 0; !run_.empty() && position < first_list(run_[0]).size(); ++position) {
      for (size_t i = 0; i < run_.size(); ++i) {
        const Node& node = run_[i];
        const ValueId first = first_list(node)[position];
        GraphBuilder builder(graph_, graph_.layout(first));
        std::vector<Expr> arguments;
        arguments.reserve(node.arguments.size());
        for (const Argument& argument : node.arguments)
          arguments.emplace_back(builder, item_of(argument, position));
        builder.define(twins[i], arguments, node.results.empty() ? first : node.results[position]);
      }
    }
    run_.clear();
    if (!positions_.empty()) positions_ = {};
    if (!written_.empty()) written_ = {};
  }

  Graph& graph_;
  HasKernels has_kernels_;
  std::vector<Node> run_;
  // By storage, for the run.
  std::unordered_map<ValueId, size_t> positions_;
  std::unordered_set<ValueId> written_;
};

}  // namespace

Graph unzip_lists(Graph graph, HasKernels has_kernels) {
  const auto is_on_lists = [](const Node& node) { return name_of(node).starts_with(kPrefix); };
  if (std::ranges::any_of(graph.nodes, is_on_lists)) Unzipper(graph, has_kernels).run();
  return graph;
}

}  // namespace firesteel
