#include "python/building.h"
#include "report/export.h"
#include "report/original.h"
#include "report/spelling.h"

namespace firesteel {
namespace {

Ref export_miss(const Miss& miss, std::span<const std::string> parameters) {
  const auto unless_empty = [](const std::string& text) {
    return text.empty() ? nullptr : text.c_str();
  };
  return dict_of("guard", Speller(*miss.segment, parameters).guard_of(miss), "site",
                 export_site(miss.segment->notes.sites[miss.check ? miss.check->site : 0]), "old",
                 unless_empty(miss.was), "new", unless_empty(miss.now));
}

intptr_t id_of(const Junction* junction) { return reinterpret_cast<intptr_t>(junction); }

}  // namespace

Ref export_site(const Site& site) {
  if (!site.code) return Ref::borrow(Py_None);
  const auto* code = reinterpret_cast<PyCodeObject*>(site.code.get());
  return construct("firesteel._report.findings:Site"_object, code->co_filename, site.line,
                   code->co_qualname);
}

Ref export_stop(const Stop& stop) {
  if (!stop) return Ref::borrow(Py_None);
  return dict_of("name", stop.reason->name, "kind", name_of(stop.reason->kind), "message",
                 stop.message, "hint", stop.reason->hint);
}

Ref export_segment(const Segment& segment, PyObject* original, bool with_graphs) {
  constexpr const char* kExits[] = {"return", "raise", "call", "continue"};
  constexpr const char* kCounts[] = {"direct",   "cache",    "residual",
                                     "residual", "fallback", "forbidden"};
  const std::vector<std::string> parameters = parameter_names(original);
  const SegmentNotes& notes = segment.notes;
  const Exit& exit = segment.exit;
  const auto export_guard = [](const SpelledGuard& guard) {
    return tuple_of(guard.text, guard.site);
  };
  return dict_of(
      "start", id_of(notes.start), "is_entry",
      notes.start->snapshot.frames.empty() && !notes.start->snapshot.is_callback, "next",
      id_of(exit.next), "sites", list_of(notes.sites, export_site), "guards",
      list_of(Speller(segment, parameters).guards(), export_guard), "miss",
      notes.miss ? export_miss(*notes.miss, parameters) : Ref(), "graphs",
      with_graphs && segment.program ? export_program(*segment.program) : checked(PyList_New(0)),
      "effects", segment.effects.size(), "exit",
      exit.kind == Exit::Kind::Call ? kCounts[static_cast<size_t>(exit.count)]
                                    : kExits[static_cast<size_t>(exit.kind)],
      "site", export_site(exit.site), "stop", export_stop(exit.stop), "replays", notes.replays,
      "recording_seconds", notes.recording_seconds, "checking_seconds", notes.checking_seconds);
}

}  // namespace firesteel
