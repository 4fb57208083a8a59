// A region's node in torch's autograd. Each one owns the values that its own call saved.
#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/_efficientzerotensor.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/strides.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "graph/faults.h"
#include "ops/autograd_ops.h"
#include "ops/derivation.h"
#include "plan/compiled_backward.h"
#include "runtime/op_counts.h"
#include "runtime/torch_versions.h"
#include "runtime/workspace.h"

namespace firesteel {

namespace {

namespace autograd = torch::autograd;

CompiledBackward compile_backward(const Region& region, const BackwardRequest& request) {
  if (!request.unfused) {
    try {
      Backward backward = build_backward(region, request);
      Plan plan = make_plan(std::exchange(backward.graph, {}), Direction::Backward);
      return {request, std::move(backward), std::move(plan)};
    } catch (const std::exception& error) {
      if (is_out_of_memory(error)) throw;
      TORCH_WARN("firesteel runs a backward op by op, because of an internal error: ",
                 first_line(error));
    }
  }
  BackwardRequest unfused = request;
  unfused.unfused = true;
  return {request, build_backward(region, unfused), std::nullopt};
}

std::shared_ptr<const CompiledBackward> backward_for(const Region& region,
                                                     const BackwardRequest& request) {
  constexpr size_t kMostKept = 16;
  {
    const std::scoped_lock lock(region.mutex);
    for (const auto& known : region.backwards) {
      if (known->request == request) return known;
    }
  }
  // Not under the lock, because logging takes the GIL.
  auto made = std::make_shared<const CompiledBackward>(compile_backward(region, request));
  std::shared_ptr<const CompiledBackward> dropped;
  const std::scoped_lock lock(region.mutex);
  if (region.backwards.size() == kMostKept) {
    dropped = std::move(region.backwards.front());
    region.backwards.erase(region.backwards.begin());
  }
  return region.backwards.emplace_back(std::move(made));
}

// What is built stays, and between the large gradients of a long backward it would keep the heap
// from using their memory again. So many regions are built at once, for their likeliest request.
void prepare_followers(const Region& first, const BackwardRequest& like) {
  constexpr size_t kFewestFollowers = 32;
  if (first.followers < kFewestFollowers || like.unfused || like.create_graph ||
      first.is_prepared.test_and_set())
    return;
  for (auto region = first.next.lock(); region && !region->is_prepared.test_and_set();
       region = region->next.lock()) {
    const Layout layout = gradient_layout(region->forward->layout(region->root));
    backward_for(*region, {.seeds = {{region->root, layout.strides}},
                           .wanted = std::vector(region->inputs.size(), true),
                           .autocast = like.autocast});
  }
}

std::optional<c10::ScalarType> autocast_on(c10::DeviceType type) {
  if (!at::autocast::is_autocast_available(type) || !at::autocast::is_autocast_enabled(type))
    return std::nullopt;
  return at::autocast::get_autocast_dtype(type);
}

// vmap, a mode or a subclass has to see each op.
bool needs_dispatcher(const at::Tensor& gradient) {
  return at::isTensorSubclassLike(gradient) || !Layout::of(gradient).is_readable() ||
         autograd::isFwGradDefined(gradient);
}

// A sparse gradient stays sparse as far as the ops take it, as in eager. If one does not, the
// backward starts again from dense seeds.
void run_op_by_op(const Graph& graph, std::span<at::Tensor> seeds,
                  std::span<const PlanInput> inputs, std::span<at::Tensor> outputs) {
  try {
    return run_unfused(graph, inputs, outputs);
  } catch (const c10::Error& error) {
    const auto is_strided = [](const at::Tensor& seed) { return seed.layout() == c10::kStrided; };
    if (is_out_of_memory(error) || std::ranges::all_of(seeds, is_strided)) throw;
  }
  for (at::Tensor& seed : seeds) seed = seed.to_dense();
  run_unfused(graph, inputs, outputs);
}

// The engine looks only at what leaves a node, and a later rule may drop a NaN.
void check_for_nan(const Graph& forward, std::span<const int32_t> nodes,
                   std::span<const at::Tensor> gradients) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    const c10::AutoGradMode grad_mode(false);
    TORCH_CHECK(!gradients[i].isnan()._is_any_true().item<bool>(),
                "Function 'FiresteelBackward' returned nan values in the gradient of ",
                forward.nodes[nodes[i]].op.schema().name(), ".");
  }
}

// With the same strides, even if elements overlap or lie apart.
at::Tensor copy_of(const at::Tensor& tensor, const Layout& layout) {
  at::Tensor copy = at::empty_strided(layout.sizes, layout.strides, tensor.options());
  const Layout flat = layout.contiguous({layout.span()});
  tensor_on(copy.storage(), 0, flat)
      .copy_(tensor_on(tensor.storage(), tensor.storage_offset(), flat));
  return copy;
}

struct Saved {
  autograd::SavedVariable variable;
  // Where it lay at the time, if eager would have saved a view.
  c10::Storage storage;
  int64_t offset = 0;
};

class RegionNode : public AutogradNode {
 public:
  // Gradients arrive for the root or, in a double backward, for the values saved from inside.
  RegionNode(std::shared_ptr<const Region> region, autograd::edge_list edges, bool for_root)
      : AutogradNode(std::move(edges)),
        region_(std::move(region)),
        for_root_(for_root),
        released_(region_->is_spent) {
    tensors_.resize(region_->saved.size());
  }

  void save(size_t position, const at::Tensor& tensor, bool is_root) {
    tensors_[position] = {autograd::SavedVariable(tensor, is_root)};
    if (region_->holds[position] != Region::Hold::View || at::SavedTensorDefaultHooks::get_hooks())
      return;
    tensors_[position].storage = tensor.storage();
    tensors_[position].offset = tensor.storage_offset();
  }
  void save(size_t position, const c10::Scalar& number) {
    numbers_.resize(tensors_.size());
    numbers_[position] = number;
  }

  [[nodiscard]] std::string name() const override { return "FiresteelBackward"; }
  void will_release_variables() override { is_last_run_ = true; }
  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    drop_saved();
    released_ = true;
  }

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(!released_ || !region_->eager_saves, autograd::ERR_BACKWARD_TWICE);
    const CountingOps counting(op_counts_);
    autograd::variable_list results(num_outputs());
    BackwardRequest request = {.create_graph = c10::GradMode::is_enabled()};
    std::vector<at::Tensor> tensors;
    request.shows_gradients =
        autograd::AnomalyMode::is_enabled() && autograd::AnomalyMode::should_check_nan();
    request.unfused =
        request.shows_gradients || at::SavedTensorDefaultHooks::get_hooks().has_value();
    request.autocast = autocast_on(region_->forward->layout(region_->root).device.type());
    // A custom function is called even if no gradient comes, and may give none. A zero tensor
    // stands for that, and most ops pass it on.
    const bool has_custom = for_root_ && !region_->custom_derivatives.empty();
    request.is_stale = (has_custom && !gradients[0].defined()) ||
                       !std::ranges::all_of(region_->custom_derivatives, &CustomDerivative::holds);
    request.unfused |= request.is_stale;
    if (has_custom && !gradients[0].defined()) {
      const Layout& root = region_->forward->layout(region_->root);
      gradients[0] =
          at::_efficientzerotensor(root.sizes, at::dtype(root.dtype).device(root.device));
    }
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) continue;
      at::Tensor& gradient = tensors.emplace_back(std::move(gradients[i]));
      const bool is_special = needs_dispatcher(gradient);
      request.unfused |= is_special;
      request.seeds.push_back({for_root_ ? region_->root : region_->saved[region_->saved_inside[i]],
                               is_special ? c10::contiguous_strides(gradient.sizes())
                                          : c10::DimVector(gradient.strides()),
                               request.create_graph && gradient.requires_grad()});
    }
    if (tensors.empty()) return results;
    request.wanted.resize(num_outputs());
    for (size_t i = 0; i < num_outputs(); ++i) request.wanted[i] = task_should_compute_output(i);
    const auto compiled = backward_for(*region_, request);
    prepare_followers(*region_, request);

    const Backward& backward = compiled->backward;
    const size_t seeds = tensors.size();
    unpack(backward.saved, tensors, compiled->request.create_graph);
    if (is_last_run_) drop_saved();
    std::vector<PlanInput> inputs(tensors.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = tensors[i].defined() ? PlanInput{&tensors[i], {}, &tensors[i]}
                                       : PlanInput{nullptr, numbers_[backward.saved[i - seeds]]};
    }
    std::vector<at::Tensor> outputs(backward.receivers.size() + backward.shown.size());
    const c10::impl::ExcludeDispatchKeyGuard without_autocast(c10::autocast_dispatch_keyset);
    if (!compiled->plan) {
      run_op_by_op(backward.graph, std::span(tensors).first(seeds), inputs, outputs);
      count_ops(0, std::ranges::count_if(backward.graph.nodes, [&](const firesteel::Node& node) {
                  return !is_view(backward.graph, node);
                }));
    } else {
      run_plan(*compiled->plan, inputs, outputs);
    }
    check_for_nan(*region_->forward, backward.shown,
                  std::span(outputs).subspan(backward.receivers.size()));
    for (size_t i = 0; i < backward.receivers.size(); ++i) {
      if (!(request.is_stale && outputs[i]._is_zerotensor()))
        results[backward.receivers[i]] = std::move(outputs[i]);
    }
    return results;
  }

  void drop_saved() {
    for (Saved& saved : tensors_) {
      saved.variable.reset_data();
      saved.storage = {};
    }
  }

  // Undefined for a number.
  at::Tensor unpack(size_t position) {
    const GraphValue& value = region_->forward->values[region_->saved[position]];
    if (value.is_number) return {};
    at::Tensor tensor = tensors_[position].variable.unpack(getptr());
    // Assigning to `.data` replaces a tensor's memory and leaves its version alone.
    const Layout& layout = value.layout;
    if (const Saved& saved = tensors_[position];
        saved.storage && !saved.storage.is_alias_of(tensor.storage()))
      tensor = tensor_on(saved.storage, saved.offset, layout);
    TORCH_CHECK(tensor.sizes() == c10::IntArrayRef(layout.sizes) &&
                    tensor.device() == layout.device && tensor.scalar_type() == layout.dtype &&
                    tensor.storage().nbytes() > 0,
                "a tensor of shape ", c10::IntArrayRef(layout.sizes),
                " that was saved for backward has had its data replaced or freed");
    if (layout.matches(tensor.sizes(), tensor.strides())) return tensor;
    TORCH_CHECK(layout.dense(), "a tensor that was saved for backward has had its strides changed");
    return at::empty_strided(layout.sizes, layout.strides, tensor.options()).copy_(tensor);
  }

  void unpack(const std::vector<size_t>& positions, std::vector<at::Tensor>& tensors,
              bool with_history) {
    if (!with_history || region_->saved_inside.empty()) {
      for (const size_t position : positions) tensors.push_back(unpack(position));
      return;
    }
    // The backward graph gets differentiated in turn, so what it reads needs a way to the inputs.
    const auto inner = make_autograd_node<RegionNode>(region_, next_edges(), false);
    inner->numbers_ = numbers_;
    std::vector<at::Tensor> all(tensors_.size());
    for (size_t i = 0; i < all.size(); ++i) {
      all[i] = unpack(i);
      if (all[i].defined()) inner->save(i, all[i], false);
    }
    for (const size_t i : region_->saved_inside) {
      all[i] = all[i].tensor_data();
      autograd::set_history(all[i], inner);
    }
    for (const size_t position : positions) tensors.push_back(all[position]);
  }

  std::shared_ptr<const Region> region_;
  std::shared_ptr<OpCounts> op_counts_ = CountingOps::current();
  std::vector<Saved> tensors_;
  std::vector<c10::Scalar> numbers_;
  bool for_root_;
  bool released_;
  bool is_last_run_ = false;
};

}  // namespace

struct JoinedRegions {
  autograd::edge_list roots;
};

void join_autograd(const std::shared_ptr<const Region>& region, Workspace& workspace) {
  if (!workspace.joined) workspace.joined = std::make_shared<JoinedRegions>();
  JoinedRegions& joined = *workspace.joined;
  autograd::edge_list edges;
  edges.reserve(region->inputs.size());
  for (const Region::Input& input : region->inputs) {
    edges.push_back(input.region < 0
                        ? autograd::impl::gradient_edge(workspace.tensor(input.receiver))
                        : joined.roots[input.region]);
  }
  auto node = make_autograd_node<RegionNode>(region, std::move(edges), true);
  const Graph& graph = *region->forward;
  if (region->root_is_tensor) {
    autograd::set_history(workspace.tensor(region->root), node);
  } else {
    const Layout& layout = graph.layout(region->root);
    node->add_input_metadata(at::dtype(layout.dtype).device(layout.device),
                             c10::fromIntArrayRefSlow(layout.sizes), false, false, layout.dtype);
  }
  for (size_t i = 0; i < region->saved.size(); ++i) {
    const ValueId value = region->saved[i];
    if (graph.values[value].is_number) {
      node->save(i, workspace.number(value));
    } else if (region->holds[i] == Region::Hold::Copy) {
      node->save(i, copy_of(workspace.tensor(value), graph.layout(value)), false);
    } else {
      node->save(i, workspace.tensor(value), value == region->root);
    }
  }
  if (region->index >= std::ssize(joined.roots)) joined.roots.resize(region->index + 1);
  joined.roots[region->index] = {std::move(node), 0};
}

}  // namespace firesteel
