#pragma once

#include "plan/group.h"

namespace firesteel {

// Groups that can run in any order, and so at once: none touches memory that another writes.
class Batch {
 public:
  explicit Batch(const Graph& graph) : graph_(graph) {}

  [[nodiscard]] bool admits(const Group& group) const;
  void add(Group group);
  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }

 private:
  const Graph& graph_;
  std::vector<Group> groups_;
  std::unordered_multimap<ValueId, ValueId> read_, written_;  // From a storage to its values.
};

}  // namespace firesteel
