// Reads and writes of built-in containers, alike for virtual and external ones. An external
// container is loaded no further than it is read, so that a log may grow without a new recording.
#pragma once

#include <optional>

#include "interpreter/recording.h"

namespace firesteel {

// Stands for all of a container in Recording::note_read and note_write.
inline constexpr uint64_t kWholeContainer = ~uint64_t{0};

// A value that can be looked up without running the program's code.
struct Key {
  Val value;
  Ref token;             // Equal just when the keys are.
  bool constant = true;  // The token is the key itself.
  bool fresh = false;    // Made in this segment, so no external container held it before.
};
std::optional<Key> key_of(Recording& recording, const Val& value);
Key name_key(Recording& recording, PyObject* name);

// Whether it is an external container, or a view of one, with too much data or too many lengths for
// its elements to be guarded.
bool is_bulk(Recording& recording, const Val& value);

// Loads all the contents. False if a key is not understood.
bool complete(Recording& recording, const Val& container);
Val length_of(Recording& recording, const Val& container);
int64_t fixed_length_of(Recording& recording, const Val& container);
bool is_empty(Recording& recording, const Val& container);

// Null if out of range.
Val item_at(Recording& recording, const Val& sequence, int64_t index);
void append_item(Recording& recording, const Val& list, const Val& item);
// These two need a complete list.
void set_item_at(Recording& recording, const Val& list, int64_t index, const Val& item);
void set_items(Recording& recording, const Val& list, Vals items);

Val new_dict(Recording& recording, PyTypeObject* type = &PyDict_Type);
// Null if absent. For a set, the element.
Val find_entry(Recording& recording, const Val& container, const Key& key);
// A null value removes the key, which must be present.
void set_entry(Recording& recording, const Val& dict, const Key& key, const Val& value);
// Of a complete dict or set, in the order of insertion.
std::vector<Table::Entry> entries_of(const Val& container);

// A set that `maker(*arguments)` would give, holding `elements`. Null if one is not understood.
Val new_set(Recording& recording, PyTypeObject* type, PyObject* maker, PyObject* arguments,
            PyObject* elements);
Val new_set(Recording& recording);
void set_membership(Recording& recording, const Val& set, const Key& key, bool member);
// For a virtual set and a constant collection.
void add_all(Recording& recording, const Val& set, PyObject* elements);

// The elements of a complete container, or its keys, in the order that iteration gives.
Vals elements_of(Recording& recording, const Val& container);

// Makes the table of a dict or set that has just been restored from its items.
void rebuild_table(Recording& recording, const Val& container);

}  // namespace firesteel
