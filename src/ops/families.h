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
  // Gives ops that are listed already one more rule.
  template <typename Rule>
  void set(Rule OpInfo::* field, std::string_view names, std::type_identity_t<Rule> rule) {
    for (const std::string_view name : split(names)) by_name_.at(name).*field = rule;
  }
  [[nodiscard]] const OpInfo* find(std::string_view name) const;

 private:
  static std::vector<std::string_view> split(std::string_view names);

  std::unordered_map<std::string_view, OpInfo> by_name_;
};

void add_pointwise_ops(OpTable& table);
void add_reduction_ops(OpTable& table);
void add_product_ops(OpTable& table);
void add_convolution_ops(OpTable& table);
void add_group_norm(OpTable& table);
void add_transformer_layers(OpTable& table);
void add_layout_ops(OpTable& table);
void add_factory_ops(OpTable& table);
void add_own_ops(OpTable& table);

// By its full name. Registers them all on first use.
c10::OperatorHandle own_op(std::string_view name);

void add_layout_rules(OpTable& table);
void add_exposing_rules(OpTable& table);
void add_lowering_rules(OpTable& table);
void add_pointwise_derivatives(OpTable& table);
void add_reduction_derivatives(OpTable& table);
void add_product_derivatives(OpTable& table);
void add_layout_derivatives(OpTable& table);

}  // namespace firesteel
