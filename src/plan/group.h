#pragma once

#include <vector>

#include "ops/forms.h"

namespace firesteel {

// The loop forms of several nodes, as one formula over one domain. At each position, every load is
// read as it was before the group ran, and every definition is stored.
struct Group {
  struct Entry : Assignment {
    bool per_row = false;  // It gives one number for each row.
  };
  struct Definition {
    ValueId value;
    int32_t entry;                     // The last one that gives the value.
    c10::DimVector reshaped;           // As in LoopForm.
    bool fresh;                        // Made here, not only written here.
    bool modified;                     // By an in-place op.
    std::optional<double> sum_factor;  // As in LoopForm.
  };

  c10::Device device;
  c10::ScalarType precision;
  c10::DimVector domain;
  bool needs_rows = false;
  std::vector<Entry> entries;
  std::vector<Definition> definitions;
  std::vector<ValueId> loads;   // The tensors among its terms.
  std::vector<ValueId> tables;  // Those that it reads at any position.
  std::vector<int32_t> nodes;

  // Appends a node's form. Its result is then known to later ones without going through memory.
  void add(const Graph& graph, int32_t node, const LoopForm& form);
  // Appends a group over the same domain, of which neither reads what the other writes.
  void merge(Group other);
  // Drops the entries and the loads that no definition needs.
  void prune();

 private:
  Definition* find_definition(ValueId value);
  void add_load(ValueId value);
};

Values values_of(const Group& group);

}  // namespace firesteel
