#include "autodiff/choose_saved.h"

#include <map>

#include "ops/effects.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

using Hold = Region::Hold;

constexpr int kLongestChain = 7;
constexpr int64_t kImpossible = INT64_MAX / 16;

class Chooser {
 public:
  Chooser(Region& region, const Tape& tape)
      : region_(region), graph_(*region.forward), tape_(tape) {}

  void run() {
    std::vector<ValueId> private_reads;
    for (const int32_t index : region_.nodes) {
      const RuleReads& reads = tape_.reads[index].value();
      for (const ValueId read : reads.values) {
        const ValueId value = behind_views(read);
        // Saving these is how their versions get checked, and they are alive anyway.
        if (tape_.usage.reachable[graph_.storage(value)]) {
          const auto has = [&](const auto& list) {
            return std::ranges::find(list, read) != list.end();
          };
          const bool is_viewed = value != read || has(reads.viewed);
          const bool is_copied = has(reads.unsaved) && !graph_.values[value].requires_grad;
          saved_[value] = std::max(saved_[value], is_copied   ? Hold::Copy
                                                  : is_viewed ? Hold::View
                                                              : Hold::Itself);
        } else if (op_info(graph_.nodes[index].op).loop == nullptr &&
                   tape_.queues_kernels(graph_, graph_.layout(value).device)) {
          // No loop reads it, so to compute it again would take a launch of its own.
          saved_.try_emplace(value, Hold::Itself);
        } else {
          private_reads.push_back(value);
        }
      }
    }
    std::ranges::sort(private_reads, {}, [&](ValueId v) { return graph_.values[v].producer; });
    for (const ValueId value : private_reads) {
      std::vector<ValueId> sources;
      cheapest(value, INT32_MAX, kLongestChain, sources);
      for (const ValueId source : sources) saved_.try_emplace(source, Hold::Itself);
    }
    for (const auto& [value, hold] : saved_) {
      region_.holds.push_back(hold);
      if (value != region_.root && graph_.values[value].requires_grad && is_inside(value))
        region_.saved_inside.push_back(region_.saved.size());
      region_.saved.push_back(value);
    }
  }

 private:
  [[nodiscard]] bool is_inside(ValueId value) const {
    const int32_t producer = graph_.values[value].producer;
    return producer >= 0 && tape_.region_of[producer] == region_.index;
  }

  // The value's producer, if running it again in backward gives the value its right history.
  [[nodiscard]] const Node* repeatable_producer(ValueId value) const {
    const int32_t producer = graph_.values[value].producer;
    if (producer < 0) return nullptr;
    // A leaf that is made again is another leaf.
    bool has_history = graph_.values[value].requires_grad;
    graph_.nodes[producer].for_each_operand(
        [&](ValueId operand) { has_history |= graph_.values[operand].requires_grad; });
    return is_inside(value) || !has_history ? &graph_.nodes[producer] : nullptr;
  }

  [[nodiscard]] ValueId behind_views(ValueId value) const {
    while (const Node* node = repeatable_producer(value)) {
      int operands = 0;
      node->for_each_operand([&](ValueId /*operand*/) { ++operands; });
      if (operands != 1 || !is_view(graph_, *node)) break;
      value = node->arguments[0].value();
    }
    return value;
  }

  // The fewest new bytes to save so as to have `value` as the node `reader` saw it.
  int64_t cheapest(ValueId value, int32_t reader, int depth, std::vector<ValueId>& sources) const {
    const ValueId storage = graph_.storage(value);
    const Layout& layout = graph_.layout(value);
    if (tape_.usage.last_write[storage] > reader) return kImpossible;
    if (saved_.contains(value) || graph_.values[value].is_number) {
      sources.push_back(value);
      return 0;
    }
    const int64_t own =
        tape_.usage.reachable[storage] ? kImpossible : layout.numel() * layout.item_bytes();
    const Node* node =
        depth > 0 && tape_.usage.last_write[storage] < 0 ? repeatable_producer(value) : nullptr;
    // Only inside a loop does computing it again cost less than reading it.
    if (node != nullptr && op_info(node->op).loop != nullptr &&
        op_info(node->op).loop_types != LoopTypes::Lookup && layout.is_readable() &&
        tape_.has_kernels(graph_, layout.device) && storage == value) {
      const size_t before = sources.size();
      int64_t total = 0;
      node->for_each_operand([&](ValueId operand) {
        const bool shrinks = graph_.layout(operand).numel() > layout.numel();
        if (total >= own || shrinks) {
          total = kImpossible;
        } else {
          total +=
              cheapest(behind_views(operand), graph_.values[value].producer, depth - 1, sources);
        }
      });
      if (total < own) return total;
      sources.resize(before);
    }
    sources.push_back(value);
    return own;
  }

  Region& region_;
  const Graph& graph_;
  const Tape& tape_;
  std::map<ValueId, Hold> saved_;
};

}  // namespace

void choose_saved(Region& region, const Tape& tape) { Chooser(region, tape).run(); }

}  // namespace firesteel
