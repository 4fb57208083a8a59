// Traces as Python data, from which python/firesteel/_report makes what users see.
#pragma once

#include "trace/trace.h"

namespace firesteel {

Ref export_site(const Site& site);

// Its reason's row, with the message filled in. None if it is unset.
Ref export_stop(const Stop& stop);

// The plan, and after it those of its backward, in the order in which they run.
Ref export_program(const Program& program);

// `original` is what was compiled. Plans that have not been needed yet are made for the purpose.
Ref export_segment(const Segment& segment, PyObject* original, bool with_graphs);

// What it takes to do a segment's work again on symbolic sizes, with the registers of its
// recording. python/firesteel/_export/segments.py has the classes.
Ref export_for_symbols(std::shared_ptr<const Trace> trace, const Segment& segment,
                       const Registers& registers);
// The objects that operands of that segment stand for, with some of its registers replaced.
Ref build_operands(PyObject* handle, PyObject* replaced, PyObject* operands);

}  // namespace firesteel
