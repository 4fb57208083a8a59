#include <numeric>

#include "bridge/export_graph.h"
#include "passes/resize.h"
#include "python/building.h"
#include "report/export.h"

namespace firesteel {
namespace {

constexpr const char* kHandle = "firesteel.recorded_segment";

struct Handle {
  std::shared_ptr<const Trace> trace;
  const Segment* segment;
  Registers registers;
};

Ref export_operand(Operand operand) {
  return tuple_of(static_cast<int>(operand.kind), operand.index);
}

Ref export_call(const Invocation& call) {
  return construct("firesteel._export.segments:Call"_object, export_operand(call.callable),
                   list_of(call.arguments, export_operand),
                   call.keywords ? call.keywords : tuple_of());
}

// Only those that can depend on a size, in order.
Ref export_checks(const Segment& segment) {
  const Checks& checks = segment.checks;
  Ref all = checked(PyList_New(0));
  const auto add = [&](const char* kind, const Check& check, int32_t out, const auto& detail) {
    checked(PyList_Append(all.get(), construct("firesteel._export.segments:Check"_object, kind,
                                               check.subject, out, detail, check.site)
                                         .get()));
  };
  const auto add_simple = [&](const Check& check) {
    using enum Check::Kind;
    const bool tests_range = std::ranges::count(segment.notes.range_tests, check.subject) > 0;
    if (check.kind == Equals || check.kind == Is)
      add(tests_range ? "goes on" : "equals", check, -1, check.object);
    if (check.kind == SizeIs) add("length", check, -1, check.number);
    if (check.kind == LoadSize) add("size", check, check.out, check.number);
    if (check.kind == LoadItem) add("item", check, check.out, check.number);
    if (check.kind == LoadWord) add("word", check, check.out, check.number);
    if (check.kind == LoadInstanceDict) add("attributes", check, check.out, Ref());
    if (check.kind == Compute)
      add("compute", check, check.out, export_call(checks.computations[check.number]));
    if (check.kind == TensorMatches && !checks.tensors[check.number].is_weight())
      add("sizes", check, -1, list_of(checks.tensors[check.number].sizes()));
    if (check.kind != LoadPlannedSize) return;
    const Freedoms::Query& query = segment.program->unplanned_freedoms().queries[check.number];
    add("planned size", check, check.out, tuple_of(query.value, query.dim));
  };
  for (const Check& check : checks.sequence) {
    add_simple(check);
    if (check.kind != Check::Kind::Probe || checks.probes[check.number].kind != Probe::Kind::Values)
      continue;
    const Probe& probe = checks.probes[check.number];
    for (const Probe::Entry& entry : probe.entries) {
      if (entry.out >= 0) add("entry", check, entry.out, entry.key);
      if (entry.size >= 0) add("length of entry", check, -1, entry.key);
    }
    std::ranges::for_each(probe.on_change, add_simple);
  }
  return all;
}

Ref export_work(const Program& program) {
  const Graph& graph = program.unplanned_graph();
  const Program::Homes& homes = program.homes();
  std::vector<int32_t> nodes(graph.nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  const int32_t* home = homes.variables.data();
  return construct("firesteel._export.segments:Work"_object,
                   export_graph(graph, nodes, graph.inputs, graph.outputs), list_of(homes.inputs),
                   list_of(homes.outputs),
                   list_of(program.unplanned_freedoms().variables,
                           [&](const Freedoms::Variable& each) {
                             return tuple_of(each.node, each.argument, each.item, *home++);
                           }),
                   list_of(graph.nodes, [](const Node& node) { return node.grad_enabled; }),
                   list_of(graph.nodes, [&](const Node& node) {
                     return node.results.empty() || node.results[0] == kNoValue
                                ? 0
                                : graph.values[node.results[0]].site;
                   }));
}

}  // namespace

Ref export_for_symbols(std::shared_ptr<const Trace> trace, const Segment& segment,
                       const Registers& registers) {
  auto own = std::make_unique<Handle>(std::move(trace), &segment, registers);
  const Ref handle = checked(PyCapsule_New(own.get(), kHandle, [](PyObject* self) {
    delete static_cast<Handle*>(PyCapsule_GetPointer(self, kHandle));
  }));
  static_cast<void>(own.release());  // NOLINT(bugprone-unused-return-value): the capsule has it.
  const Exit& exit = segment.exit;
  return construct("firesteel._export.segments:Segment"_object, handle, list_of(registers),
                   export_checks(segment), segment.program ? export_work(*segment.program) : Ref(),
                   list_of(segment.effects,
                           [](const Effect& effect) {
                             return tuple_of(effect.kind == Effect::Kind::SetItem,
                                             export_call(effect.operands), effect.site);
                           }),
                   exit.kind == Exit::Kind::Call ? export_call(exit.call) : Ref(),
                   exit.kind == Exit::Kind::Return ? export_operand(exit.value) : Ref(),
                   list_of(exit.carried, export_operand), Ref::steal(PyLong_FromVoidPtr(exit.next)),
                   export_stop(exit.stop), export_site(exit.site),
                   list_of(segment.notes.sites, export_site));
}

Ref build_operands(PyObject* handle, PyObject* replaced, PyObject* operands) {
  const auto* own = static_cast<Handle*>(PyCapsule_GetPointer(handle, kHandle));
  if (own == nullptr) throw PythonError();
  Registers registers = own->registers;
  PyObject *index = nullptr, *object = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(replaced, &position, &index, &object) != 0;)
    registers.at(PyLong_AsSize_t(index)) = Ref::borrow(object);
  Builder builder(own->segment->blueprint, registers);
  return list_of(tuple_items(operands), [&](PyObject* operand) {
    const std::span<PyObject* const> parts = tuple_items(operand);
    return builder.get(
        {Operand::Kind(PyLong_AsLong(parts[0])), static_cast<int32_t>(PyLong_AsLong(parts[1]))});
  });
}

}  // namespace firesteel
