#include "trace/plan_cache.h"

#include <torch/csrc/autograd/python_variable.h>

#include <bit>

#include "autodiff/expand_gradients.h"
#include "trace/limits.h"
#include "trace/program.h"
#include "trace/snapshot.h"

namespace firesteel {

PlanCache::PlanCache(Graph graph, Freedoms freedoms, std::vector<int32_t> registers)
    : graph_(std::move(graph)), freedoms_(std::move(freedoms)), registers_(std::move(registers)) {
  for (const Freedoms::Variable& variable : freedoms_.variables)
    floating_.push_back(variable.input == kNoValue && is_floating(graph_, variable));
}

std::string PlanCache::describe() const {
  const auto has_plan = [](const auto& entry) { return entry->plan != nullptr; };
  return "for changing sizes, with " + std::to_string(std::ranges::count_if(entries_, has_plan)) +
         " plans\n" + to_string(graph_) + (latest_whole_ ? to_string(*latest_whole_->plan) : "") +
         (latest_ && latest_->is_in_parts ? "the latest is in parts\n" : "");
}

std::shared_ptr<const Plan> PlanCache::some_plan() const {
  if (latest_whole_) return {latest_whole_, latest_whole_->plan.get()};
  return std::make_shared<const Plan>(make_plan(graph_));
}

void PlanCache::keep(std::shared_ptr<Entry> entry) {
  latest_ = entry;
  const auto hash_of = [](const Entry& of) {
    size_t hash = 1;
    for (const int64_t fact : of.facts) hash = combine_hashes(hash, fact);
    return hash;
  };
  const size_t hash = hash_of(*entry);
  if (!dropped_.empty() && dropped_[hash % dropped_.size()] == hash) ++recurrences_;
  const size_t most =
      std::clamp(limits::kNodesInPlans / size(), limits::kFewestPlans,
                 std::min(limits::kMostPlans + recurrences_, limits::kMostRecurringPlans));
  if (entries_.size() < most) {
    entries_.push_back(std::move(entry));
  } else {
    // At random, because sizes come in cycles, and the oldest entry is then the next one needed.
    std::shared_ptr<Entry>& place = entries_[combine_hashes(1, ++evictions_) % most];
    dropped_.resize(4 * limits::kMostRecurringPlans - 3);  // A prime.
    dropped_[hash_of(*place) % dropped_.size()] = hash_of(*place);
    place = std::move(entry);
  }
}

Plan PlanCache::plan_for(Sizing&& sizing, Entry& entry) {
  entry.is_in_parts = sizing.parts() != nullptr;
  SteadyParts::Sized sized = {std::move(sizing).take(), entry.facts};
  if (entry.is_in_parts) return SteadyParts::plan(std::move(sized.graph));
  if (!may_have_parts_) return make_plan(std::move(sized.graph));
  const auto earlier =
      std::exchange(last_planned_, std::make_shared<const SteadyParts::Sized>(sized.layouts()));
  const auto parts = earlier ? SteadyParts::between(freedoms_, *earlier, sized) : nullptr;
  if (!parts) return make_plan(std::move(sized.graph));
  parts_ = parts;
  entry.is_in_parts = true;
  return SteadyParts::plan(parts->graph());
}

PlanCache::Lookup::~Lookup() {
  // A check failed on the way. The next call of this kind should find that out quickly.
  if (!resizer_ || std::uncaught_exceptions() != 0) return;
  try {
    cache_.keep(std::move(entry_));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): that call is only slower.
  }
}

std::optional<int64_t> PlanCache::Lookup::answer(size_t query) {
  return reach(query) ? std::optional(entry_->answers[query]) : std::nullopt;
}

const Plan* PlanCache::Lookup::plan() {
  if (!reach(cache_.freedoms_.queries.size())) return nullptr;
  cache_.latest_ = entry_;
  if (entry_->plan && !entry_->is_in_parts) cache_.latest_whole_ = entry_;
  return entry_->plan.get();
}

bool PlanCache::Lookup::gather(size_t variables) {
  for (; variables_ < variables; ++variables_) {
    PyObject* object = registers_[cache_.registers_[variables_]].get();
    if (cache_.freedoms_.variables[variables_].input != kNoValue) {
      const at::Tensor& tensor = THPVariable_Unpack(object);
      for (const c10::IntArrayRef part : {tensor.sizes(), tensor.strides()})
        facts_.append(part.begin(), part.end());
    } else if (!is_graph_number(object)) {
      return false;
    } else {
      facts_.push_back(cache_.floating_[variables_]
                           ? std::bit_cast<int64_t>(PyFloat_AsDouble(object))
                           : PyLong_AsLongLong(object));
    }
  }
  return true;
}

// The first `agreed` facts are known to be the entry's.
bool PlanCache::Lookup::serves(const Entry& entry, size_t stage, size_t agreed) const {
  const size_t common = std::min(entry.facts.size(), facts_.size());
  const bool is_far_enough = entry.answers.size() > stage || entry.plan != nullptr ||
                             (entry.refused && entry.facts.size() <= facts_.size());
  return is_far_enough &&
         std::equal(facts_.begin() + std::min(agreed, common), facts_.begin() + common,
                    entry.facts.data() + std::min(agreed, common));
}

// A stage is a query or, after the last one, the whole graph.
bool PlanCache::Lookup::reach(size_t stage) {
  const Freedoms& freedoms = cache_.freedoms_;
  const size_t agreed = facts_.size();
  const bool is_last = stage == freedoms.queries.size();
  if (!gather(is_last ? freedoms.variables.size() : freedoms.queries[stage].stage.variables))
    return false;
  if (!resizer_ && !(entry_ && serves(*entry_, stage, agreed))) {
    const auto found = std::ranges::find_if(
        cache_.entries_, [&](const auto& entry) { return serves(*entry, stage, 0); });
    entry_ = found == cache_.entries_.end() ? std::make_shared<Entry>() : *found;
    if (found == cache_.entries_.end())
      resizer_ = std::make_unique<Sizing>(cache_.graph_, freedoms, cache_.parts_);
  }
  if (resizer_) build(stage);
  return entry_->answers.size() > stage || entry_->plan != nullptr;
}

void PlanCache::Lookup::build(size_t stage) {
  const Freedoms& freedoms = cache_.freedoms_;
  Entry& entry = *entry_;
  entry.facts.assign(facts_.begin(), facts_.end());
  while (entry.answers.size() <= stage && entry.answers.size() < freedoms.queries.size()) {
    const Freedoms::Query& query = freedoms.queries[entry.answers.size()];
    entry.refused = !resizer_->advance(query.stage, entry.facts);
    if (entry.refused) return;
    entry.answers.push_back(resizer_->graph().layout(query.value).sizes[query.dim]);
  }
  if (stage < freedoms.queries.size()) return;
  const std::unique_ptr<Sizing> resizer = std::move(resizer_);
  entry.refused = !resizer->advance({freedoms.variables.size(), cache_.size()}, entry.facts);
  try {
    if (!entry.refused) {
      Plan plan = cache_.plan_for(std::move(*resizer), entry);
      drop_fused_nodes(plan);
      entry.plan = std::make_unique<const Plan>(std::move(plan));
    }
  } catch (const CannotExpand&) {
    entry.refused = true;
  }
  cache_.keep(entry_);
}

}  // namespace firesteel
