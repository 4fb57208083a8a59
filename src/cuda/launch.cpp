#include "cuda/launch.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <bit>

#include "cuda/trial.h"
#include "cuda/tuning.h"
#include "graph/faults.h"

namespace firesteel::cuda {

using enum Module::State;

Launch::Launch(const Graph& graph, std::span<const Group> groups, std::span<Loop> loops)
    : device_(groups[0].device),
      waits_(graph.acceleration.waits),
      packed_(variant_of(loops, true)) {
  for (size_t i = 0; i < packed_.loops; ++i) {
    loops_.push_back(std::move(loops[i]));
    groups_.emplace_back(graph, groups[i]);
  }
}

Launch::Variant Launch::variant_of(std::span<const Loop> loops, bool may_pack) const {
  const Schedule schedule(loops[0], may_pack);
  Body body = write_body(loops[0], schedule);
  Variant variant = {.width = schedule.width, .bytes_of_shares = schedule.bytes_of_shares};
  BatchSource batch;
  if (loops.size() > 1 && batch.add(body, schedule)) {
    for (; variant.loops < loops.size(); ++variant.loops) {
      const Schedule next(loops[variant.loops], may_pack);
      if (!batch.add(write_body(loops[variant.loops], next), next)) break;
    }
  }
  variant.source = variant.loops > 1 ? batch.finish() : source_for(std::move(body), schedule);
  variant.module = &platform_.module_for(std::exchange(variant.source.text, {}), device_);
  for (size_t i = 0; i < schedule.sums.size(); ++i) {
    if (!schedule.sums[i].shares.empty())
      variant.sums.emplace_back(loops[0].outputs[i], schedule.sums[i]);
  }
  if (!variant.sums.empty()) variant.for_sums = &module_for_sums(platform_, device_);
  return variant;
}

const Launch::Variant& Launch::variant_for(const Workspace& workspace) const {
  // Memory that is shared copy-on-write moves when it is asked for writing.
  for (const Unfused& group : groups_) {
    for (const Unfused::Result& result : group.results) std::ignore = workspace.write(result.value);
  }
  const bool is_aligned = std::ranges::all_of(packed_.source.blanks, [&](const Blank& blank) {
    return blank.kind > Blank::Kind::Written ||
           (reinterpret_cast<intptr_t>(workspace.read(blank.value)) & (blank.bytes - 1)) == 0;
  });
  if (is_aligned) return packed_;
  std::call_once(has_unpacked_,
                 [&] { unpacked_ = std::make_unique<Variant>(variant_of(loops_, false)); });
  TORCH_INTERNAL_ASSERT(unpacked_->loops == loops_.size(), "the width of a pack takes no words");
  return *unpacked_;
}

void Launch::run(Workspace& workspace) const {
  const Variant& variant = variant_for(workspace);
  latest_.store(&variant, std::memory_order_relaxed);
  const Stream stream(platform_.driver(), device_);
  Module& module = *variant.module;
  if (module.state() != Trusted && module.state() != Retired && !stream.is_capturing() &&
      advance(variant, stream) && module.begin_trial())
    return try_out(variant, stream, workspace);
  const auto address_of = [&](ValueId value) { return const_cast<void*>(workspace.read(value)); };
  if (module.state() != Trusted || !queue(variant, stream, workspace, address_of, true))
    run_unfused(workspace);
}

// True if it is now ready for its trial.
bool Launch::advance(const Variant& variant, const Stream& stream) const {
  const Module::State before = variant.module->state();
  if (variant.for_sums != nullptr) {
    const Module::State state = variant.for_sums->advance(stream, waits_);
    if (state == Retired) variant.module->retire(variant.for_sums->why_retired());
    if (state == Compiling) return false;
  }
  const Module::State state = variant.module->advance(stream, waits_);
  if (before == Checking && state == Retired) {
    TORCH_WARN("firesteel: ", retirement());
  }
  return state == Untried;
}

// False if the driver refuses it. If the device is at fault, the dispatcher has the words for that.
bool Launch::queue(const Variant& variant, const Stream& stream, Workspace& workspace,
                   Addresses address_of, bool may_postpone) const {
  const Source& source = variant.source;
  const at::Tensor shares = variant.sums.empty() ? at::Tensor()
                                                 : at::empty({variant.bytes_of_shares},
                                                             at::dtype(c10::kByte).device(device_));
  c10::SmallVector<Word, kMostWords> words(source.words.begin(), source.words.end());
  for (const Blank& blank : source.blanks) {
    Word& word = words[blank.word];
    switch (blank.kind) {
      case Blank::Kind::Read:
      case Blank::Kind::Written: word = reinterpret_cast<Word>(address_of(blank.value)); break;
      case Blank::Kind::Shares:
        word = reinterpret_cast<Word>(shares.data_ptr()) + blank.bytes;
        break;
      case Blank::Kind::Single:
        word =
            std::bit_cast<uint32_t>(static_cast<float>(workspace.number(blank.value).toDouble()));
        break;
      case Blank::Kind::Double:
        word = std::bit_cast<Word>(workspace.number(blank.value).toDouble());
        break;
    }
  }
  try {
    stream.launch(variant.module->function(), source.grid, source.block, words.data());
  } catch (const std::runtime_error& error) {
    variant.module->retire(error.what());
    return false;
  }
  if (variant.sums.empty()) return true;
  PendingSums now(platform_.driver(), *variant.for_sums, device_);
  if (may_postpone && !workspace.postponed)
    workspace.postponed = std::make_unique<PendingSums>(now);
  auto* later = may_postpone ? dynamic_cast<PendingSums*>(workspace.postponed.get()) : nullptr;
  PendingSums& pending = later != nullptr && later->is_for(*variant.for_sums) ? *later : now;
  for (const SumJob& job : variant.sums) pending.add(job, shares, address_of(job.result));
  now.finish();
  return true;
}

void Launch::try_out(const Variant& variant, const Stream& stream, Workspace& workspace) const {
  Module& module = *variant.module;
  const auto unless_decided = c10::make_scope_exit([&] { module.abandon_trial(); });
  // A later run tries again if there is no memory for the copies.
  const auto if_memory_allows = [](c10::function_ref<void()> work) {
    try {
      work();
    } catch (const std::exception& error) {
      if (!is_out_of_memory(error)) throw;
    }
  };
  std::optional<Trial> trial;
  bool has_run = false;
  if_memory_allows([&] {
    trial.emplace(groups_, workspace);
    has_run =
        queue(variant, stream, workspace, [&](ValueId v) { return trial->address_of(v); }, false);
  });
  run_unfused(workspace);
  if (!has_run) return;
  if_memory_allows([&] {
    at::Tensor differs = trial->differs().to(at::device(c10::kCPU), /*non_blocking=*/true);
    module.await_verdict(std::move(differs), stream.record());
  });
  if (!waits_) return;
  advance(variant, stream);
  if (module.state() != Trusted) return;
  trial->adopt();
  for (const Unfused& group : groups_) workspace.unfused_ops -= group.ops;
}

void Launch::run_unfused(Workspace& workspace) const {
  for (const Unfused& group : groups_) {
    group.run(workspace);
    workspace.unfused_ops += group.ops;
  }
}

bool Launch::is_settled() const { return latest_.load()->module->state() >= Trusted; }

std::string Launch::describe() const {
  const Variant& variant = *latest_;
  const Source& source = variant.source;
  std::string text = groups_[0].names() + " ->";
  for (const Unfused::Result& result : groups_[0].results) text += c10::str(" %", result.value);
  if (groups_.size() > 1) text += c10::str(" and ", groups_.size() - 1, " more");
  return text + c10::str(", packs of ", variant.width, ", ", source.grid.x, 'x', source.grid.y,
                         " blocks of ", source.block.x, 'x', source.block.y,
                         variant.sums.empty() ? "" : ", with shares");
}

std::string Launch::retirement() const {
  const Module& module = *latest_.load()->module;
  if (module.state() != Retired) return {};
  return "the kernel for " + groups_[0].names() + " is retired, because " + module.why_retired();
}

std::string Launch::fingerprint() const {
  const Source& source = packed_.source;
  std::string text = c10::str(packed_.module, ' ', source.grid.x, ' ', source.grid.y, ' ',
                              source.block.x, ' ', source.block.y);
  const auto add = [&](const std::vector<Word>& words) {
    text.append(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word));
  };
  add(source.words);
  for (const SumJob& job : packed_.sums) add(job.words);
  for (const Blank& blank : source.blanks) text += " " + std::to_string(blank.value);
  return text;
}

}  // namespace firesteel::cuda
