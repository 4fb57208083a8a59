#include "trace/program.h"

#include <torch/csrc/autograd/python_variable.h>

#include <cfloat>
#include <chrono>
#include <unordered_set>

#include "bridge/python_call_out.h"
#include "bridge/storages.h"
#include "bytecode/eval_loop.h"
#include "ops/effects.h"
#include "ops/random_state.h"
#include "runtime/executor.h"
#include "trace/plan_cache.h"

namespace firesteel {
namespace {

// Below this cost a plan is over sooner than another thread could use the GIL.
constexpr int64_t kCostToReleaseGil = 200'000;

std::unordered_set<std::string>& unstable_ops() {
  static auto& names = *new std::unordered_set<std::string>();
  return names;
}

class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() { take_gil(thread_); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

class WarningCollector : public c10::WarningHandler {
 public:
  explicit WarningCollector(bool active) {
    if (active) guard_.emplace(this);
  }
  void process(const c10::Warning& warning) override { messages_.push_back(warning.msg()); }
  void issue() const {
    for (const std::string& message : messages_)
      checked(PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1));
  }

 private:
  std::vector<std::string> messages_;
  std::optional<c10::WarningUtils::WarningHandlerGuard> guard_;
};

bool has_irreversible_step(const Plan& plan, size_t steps, bool undoes_draws) {
  return std::any_of(plan.steps.begin(), plan.steps.begin() + static_cast<ptrdiff_t>(steps),
                     [&](const PlanStep& step) {
                       if (const Node* node = plan.dispatched_by(step))
                         return undoes_draws ? shows_without_draws(plan.graph, *node)
                                             : effects_of(plan.graph, *node).irreversible;
                       return std::ranges::any_of(step.modified, [&](ValueId value) {
                         return plan.graph.is_external(value);
                       });
                     });
}

struct Abandoned : std::exception {};

// Counts steps, and watches for signals. A handler may do anything, so it never runs in the middle
// of a plan: the plan is abandoned if nothing shows of it yet, and else finished.
class Progress : public Overseer {
 public:
  Progress(const Plan& plan, bool is_prompt, bool undoes_draws)
      : plan_(plan), is_prompt_(is_prompt), undoes_draws_(undoes_draws) {}

  void poll() override {
    heed_signals();
    ++started;
  }

  void heed_signals() {
    if (!signal_is_pending(thread_) || must_finish_) return;
    constexpr std::chrono::milliseconds kGrace{20};
    if (!noticed_) noticed_ = Clock::now();
    if (!is_prompt_ && Clock::now() < *noticed_ + kGrace) return;
    must_finish_ = has_irreversible_step(plan_, started, undoes_draws_);
    if (!must_finish_) throw Abandoned();
  }

  size_t started = 0;

 private:
  using Clock = std::chrono::steady_clock;
  const Plan& plan_;
  PyThreadState* thread_ = PyThreadState_Get();
  std::optional<Clock::time_point> noticed_;
  bool is_prompt_, undoes_draws_, must_finish_ = false;
};

// Takes the exception that is being handled.
Program::Failure failure_of(Overseer& run, bool has_changed_layout) {
  torch::translate_exception_to_python(std::current_exception());
  Program::Failure failure = {run.exit, {}, take_exception(), has_changed_layout};
  for (at::Tensor& tensor : run.kept)
    failure.kept.push_back(checked(THPVariable_Wrap(std::move(tensor))));
  return failure;
}

std::vector<uint16_t> sites_of_step(const Plan& plan, size_t step) {
  std::vector<uint16_t> sites;
  for (const PlanNotes::Op& op : ops_of_step(plan, step)) {
    if (op.result != kNoValue) sites.push_back(plan.graph.values[op.result].site);
  }
  return sites;
}

}  // namespace

Program::Program(Graph graph, Freedoms freedoms, Homes homes, Kind kind)
    : homes_(std::move(homes)), kind_(kind) {
  if (kind == Kind::Unplanned) {
    unplanned_ = std::make_shared<const Graph>(std::move(graph));
    freedoms_ = std::make_shared<const Freedoms>(std::move(freedoms));
    return;
  }
  calls_python_ = graph.backend || std::ranges::any_of(graph.nodes, CallOut::of);
  std::vector<bool> written(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId value : effects_of(graph, node).writes)
      written[graph.values[value].storage] = true;
  }
  bool shared = false;
  for (const ValueId input : graph.inputs) {
    written_.push_back(written[graph.values[input].storage]);
    shared |= written_.back() && graph.values[input].storage != input;
  }
  if (shared) {
    // They overlapped when they were recorded, so plan for any overlap.
    for (GraphValue& value : graph.values) {
      if (!value.is_number && graph.values[value.storage].producer < 0)
        value.storage = graph.inputs[0];
    }
  }
  checks_overlap_ = !shared && std::ranges::find(written_, true) != written_.end();
  if (freedoms.variables.empty()) {
    plan_ = std::make_shared<const Plan>(make_plan(std::move(graph)));
  } else {
    plans_ = std::make_unique<PlanCache>(std::move(graph), std::move(freedoms), homes_.variables);
  }
}

Program::~Program() = default;

bool Program::written_input_overlaps(const Graph& graph, const Registers& registers) const {
  struct Extent {
    const char *begin, *end;
    bool written;
  };
  c10::SmallVector<Extent, 16> extents;
  for (size_t i = 0; i < homes_.inputs.size(); ++i) {
    if (graph.values[graph.inputs[i]].is_number) continue;
    for_each_storage(THPVariable_Unpack(registers[homes_.inputs[i]].get()),
                     [&](const c10::Storage& storage) {
                       // A tensor on the meta device has no memory.
                       if (const auto* begin = static_cast<const char*>(storage.data()))
                         extents.push_back({begin, begin + storage.nbytes(), written_[i]});
                     });
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  const char *end = nullptr, *written_end = nullptr;
  for (const Extent& extent : extents) {
    if (extent.begin < (extent.written ? end : written_end)) return true;
    end = std::max(end, extent.end);
    if (extent.written) written_end = std::max(written_end, extent.end);
  }
  return false;
}

struct Program::Attempt::Sizes : PlanCache::Lookup {
  using Lookup::Lookup;
};

Program::Attempt::Attempt(const Program* program, Registers& registers)
    : program_(program), registers_(registers) {
  if (program != nullptr && program->plans_)
    sizes_ = std::make_unique<Sizes>(*program->plans_, registers);
}

Program::Attempt::~Attempt() = default;

std::optional<int64_t> Program::Attempt::size(size_t query) { return sizes_->answer(query); }

bool Program::Attempt::accept() {
  if (program_ == nullptr) return true;
  plan_ = sizes_ ? sizes_->plan() : program_->plan_.get();
  if (plan_ == nullptr) return false;
  for (const auto& [position, range] : plan_->number_inputs) {
    PyObject* number = registers_[program_->homes_.inputs[position]].get();
    if (!is_graph_number(number) || !range.holds(PyFloat_AsDouble(number))) return false;
  }
  return !program_->checks_overlap_ || !program_->written_input_overlaps(plan_->graph, registers_);
}

bool Program::Attempt::may_let_threads_run() const {
  // Finding the plan for new sizes may call torch's Python.
  return program_ != nullptr &&
         (plan_->cost >= kCostToReleaseGil || program_->calls_python_ || sizes_);
}

Program::Outcome Program::Attempt::run(Conduct conduct) {
  if (program_ == nullptr) return Outcome::Done;
  const Plan& plan = *plan_;
  const Homes& homes = program_->homes_;
  c10::SmallVector<PlanInput, 8> inputs;
  inputs.reserve(homes.inputs.size());
  for (const int32_t index : homes.inputs) {
    PyObject* input = registers_[index].get();
    if (!plan.graph.values[plan.graph.inputs[inputs.size()]].is_number) {
      inputs.push_back({&THPVariable_Unpack(input), {}});
    } else if (PyLong_CheckExact(input)) {
      inputs.push_back({nullptr, static_cast<int64_t>(PyLong_AsLongLong(input))});
    } else {
      inputs.push_back({nullptr, PyFloat_AS_DOUBLE(input)});
    }
  }
  c10::SmallVector<at::Tensor, 4> outputs(homes.outputs.size());
  const bool undoes_draws = program_->kind_ == Kind::UndoesDraws;
  Progress progress(plan, conduct.heeds_signals_at_once, undoes_draws);
  progress.drops_results = conduct.drops_results;
  KeptRandomState random_state(
      plan.graph, std::span(plan.graph.nodes).first(undoes_draws ? plan.graph.nodes.size() : 0));
  WarningCollector warnings(plan.dispatches);
  try {
    {
      std::optional<WithoutGil> unlocked;
      if (plan.cost >= kCostToReleaseGil && !conduct.keeps_gil) unlocked.emplace();
      run_plan(plan, inputs, outputs, &progress);
    }
    if (conduct.heeds_signals_at_once) progress.heed_signals();
    random_state.dismiss();
    warnings.issue();
  } catch (const Abandoned&) {
    signalled_at_ = sites_of_step(plan, std::max<size_t>(progress.started, 1) - 1);
    return Outcome::Signalled;
  } catch (const PythonError&) {
    return Outcome::Raised;
  } catch (CallOutFailed& error) {
    error.restore();
    return Outcome::Raised;
  } catch (const std::exception& error) {
    const auto* changed = dynamic_cast<const LayoutChanged*>(&error);
    // What autocast's cache holds now says nothing of later calls.
    if (changed != nullptr && changed->op != cached_cast_op())
      unstable_ops().insert(changed->op.schema().name());
    if (progress.exit >= 0) {
      random_state.dismiss();
      warnings.issue();
      failure_ = failure_of(progress, changed != nullptr);
      return Outcome::Exited;
    }
    if (!has_irreversible_step(plan, std::max<size_t>(progress.started, 1) - 1, undoes_draws))
      return Outcome::Refused;
    random_state.dismiss();
    torch::translate_exception_to_python(std::current_exception());
    return Outcome::Raised;
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    registers_[homes.outputs[i]] = checked(THPVariable_Wrap(std::move(outputs[i])));
  return Outcome::Done;
}

Program::Outcome Program::Attempt::run_aside() {
  const KeptRandomState random_state(plan_->graph, plan_->graph.nodes);
  return run({.drops_results = true});
}

std::string Program::describe() const {
  return plan_ ? to_string(plan_->graph) + to_string(*plan_) : plans_->describe();
}

std::shared_ptr<const Plan> Program::plan() const { return plan_ ? plan_ : plans_->some_plan(); }

size_t Program::size() const {
  if (unplanned_) return unplanned_->nodes.size();
  return plan_ ? plan_->graph.nodes.size() : plans_->size();
}

bool is_graph_number(PyObject* number) {
  // Some ops raise for a finite number that float32 cannot hold, and a loop would not.
  if (PyFloat_Check(number))
    return !std::isfinite(PyFloat_AS_DOUBLE(number)) ||
           std::abs(PyFloat_AS_DOUBLE(number)) <= FLT_MAX;
  int overflow = 0;
  if (PyLong_CheckExact(number)) PyLong_AsLongLongAndOverflow(number, &overflow);
  return PyLong_CheckExact(number) && overflow == 0;
}

bool has_unstable_layout(const std::string& op_name) { return unstable_ops().contains(op_name); }

}  // namespace firesteel
