#pragma once

#include <vector>

#include "ops/forms.h"

namespace firesteel {

// The steps of several fused nodes over one domain.
struct Group {
  struct Step {
    FormStep form;
    bool per_row = false;
  };
  struct Definition {
    ValueId value;
    int32_t step;                      // The last one that gives the value.
    c10::DimVector reshaped;           // As in FusedForm.
    bool fresh;                        // Made here, not only written here.
    bool modified;                     // By an in-place op.
    std::optional<double> sum_factor;  // As in FusedForm.
  };

  c10::DimVector domain;
  bool wide = false;
  bool needs_rows = false;
  std::vector<Step> steps;
  std::vector<Definition> definitions;
  std::vector<ValueId> loads;
  std::vector<int32_t> nodes;
};

}  // namespace firesteel
