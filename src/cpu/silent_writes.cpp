#include "cpu/silent_writes.h"

#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <array>
#include <atomic>

#include "graph/graph.h"

namespace firesteel::cpu {
namespace {

// Every call passes this key, in inference mode too, and torch uses it only for factories.
constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;

// Storages share counters by a hash, so counting needs no lock and no allocation.
std::atomic<uint32_t>& counter_of(const c10::Storage& storage) {
  constexpr unsigned kBits = 16;
  static std::array<std::atomic<uint32_t>, 1U << kBits> counters;
  const auto address = reinterpret_cast<uint64_t>(storage.unsafeGetStorageImpl());
  return counters[address * 0x9E3779B97F4A7C15ULL >> (64 - kBits)];
}

// Their schemas do not say which tensors they write.
bool is_collective(const c10::FunctionSchema& schema) {
  return schema.name().starts_with("c10d::") && schema.name().ends_with('_');
}

using Counters = c10::SmallVector<std::atomic<uint32_t>*, 16>;

void gather_counters(const c10::IValue& argument, Counters& counters) {
  if (argument.isList()) {
    for (const c10::IValue& item : argument.toListRef()) gather_counters(item, counters);
  } else if (argument.isTensor() && argument.toTensor().has_storage()) {
    counters.push_back(&counter_of(argument.toTensor().storage()));
  }
}

void count_writes(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  const auto& declared = op.schema().arguments();
  const bool writes_all = is_collective(op.schema());
  Counters counters;
  for (size_t i = 0; i < declared.size(); ++i) {
    const c10::AliasInfo* alias = declared[i].alias_info();
    if (writes_all || (alias != nullptr && alias->isWrite()))
      gather_counters(torch::jit::peek(*stack, i, declared.size()), counters);
  }
  // Afterwards, because another thread may copy the tensor half way. An op that raises may have
  // written some.
  const auto count = c10::make_scope_exit([&] {
    for (std::atomic<uint32_t>* counter : counters) ++*counter;
  });
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

// Versions are raised by an op's kernel for ADInplaceOrView, or by the ops that it is made of.
bool writes_silently(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  return (is_collective(schema) || (schema.name().starts_with("aten::") && schema.is_mutable())) &&
         op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::ADInplaceOrView) &&
         !op.hasKernelForDispatchKey(kKey);
}

}  // namespace

void watch_silent_writes() {
  static const bool is_watching = [] {
    for (const std::string space : {"aten", "c10d"}) {
      auto* library = new torch::Library(torch::Library::IMPL, space, kKey, __FILE__, __LINE__);
      for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
        const auto op = c10::Dispatcher::singleton().findSchema(name);
        if (!op || name.getNamespace() != space || !writes_silently(*op)) continue;
        library->impl(c10::toString(name).c_str(),
                      torch::CppFunction::makeFromBoxedFunction<&count_writes>());
      }
    }
    return true;
  }();
  static_cast<void>(is_watching);
}

uint32_t silent_writes_to(const c10::Storage& storage) { return counter_of(storage); }

}  // namespace firesteel::cpu
