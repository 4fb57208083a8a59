// The tables of ops. Names are ATen's, without overload; `add` also stands for `add_`.
#pragma once

#include <string_view>
#include <unordered_map>

#include "ops/op_info.h"

namespace firesteel {

class OpTable {
 public:
  // `names` are separated by spaces.
  void add(std::string_view names, const OpInfo& info);
  [[nodiscard]] const OpInfo* find(std::string_view name) const;

 private:
  std::unordered_map<std::string_view, OpInfo> by_name_;
};

void add_pointwise_ops(OpTable& table);
void add_reduction_ops(OpTable& table);
void add_product_ops(OpTable& table);
void add_layout_ops(OpTable& table);
void add_factory_ops(OpTable& table);

}  // namespace firesteel
