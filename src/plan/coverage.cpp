#include "plan/coverage.h"

#include <torch/library.h>

#include "autodiff/rule_reads.h"
#include "plan/target.h"

namespace firesteel {
namespace {

using Words = c10::List<std::string>;
using Facts = c10::Dict<std::string, Words>;

Words devices_that_open(std::string_view op) {
  Words devices;
  for (const c10::DeviceType type : device_types_with_kernels()) {
    if (target_for(type)->opening_of(op) != nullptr)
      devices.push_back(c10::DeviceTypeName(type, /*lower_case=*/true));
  }
  return devices;
}

bool has_property(std::string_view property, const c10::OperatorHandle& op) {
  const OpInfo& info = op_info(op);
  if (property == "cannot raise")
    return info.op_class == OpClass::Total || info.op_class == OpClass::View;
  if (property == "take changing numbers") return info.pointwise;
  if (property == "have a layout rule") return info.layout != nullptr;
  TORCH_CHECK(property == "have a derivative", "ops have no property '", property, "'");
  return info.derive != nullptr || (!info.names.empty() && !devices_that_open(name_of(op)).empty());
}

std::vector<std::string> ops_that(std::string_view property) {
  std::vector<std::string> names;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && name.name.starts_with("aten::") && has_property(property, *op))
      names.push_back(c10::toString(name));
  }
  return names;
}

Words names_of(c10::ArrayRef<c10::ScalarType> dtypes) {
  Words names;
  for (const c10::ScalarType dtype : dtypes) names.emplace_back(c10::getDtypeNames(dtype).first);
  return names;
}

Facts facts_of(const Family& family, const OpRow& row, std::string_view name) {
  const std::pair<const char*, bool> rules[] = {{"pointwise", row.pointwise},
                                                {"layout", row.layout != nullptr},
                                                {"derivative", row.derive != nullptr},
                                                {"composite", row.is_composite},
                                                {"loop", row.loop != nullptr},
                                                {"product", row.product != nullptr},
                                                {"attention", row.attention != nullptr},
                                                {"convolution", row.convolution != nullptr},
                                                {"rows", row.rows != nullptr},
                                                {"resampling", row.resample != nullptr},
                                                {"lowering", row.lower != nullptr}};
  Words present;
  for (const auto& [rule, is_there] : rules) {
    if (is_there) present.emplace_back(rule);
  }
  Facts facts;
  facts.insert("name", Words({std::string(name)}));
  facts.insert("family", Words({std::string(family.name)}));
  facts.insert("has", present);
  facts.insert("opened on", devices_that_open(name));
  facts.insert("differentiated in", names_of(kDifferentiatedDtypes));
  for (const c10::DeviceType type : device_types_with_kernels()) {
    facts.insert("kernels on " + c10::DeviceTypeName(type, /*lower_case=*/true),
                 names_of(target_for(type)->dtypes_for(row)));
  }
  return facts;
}

c10::List<Facts> coverage() {
  c10::List<Facts> all;
  for (const Family& family : families()) {
    for (const OpRow& row : family.rows) {
      for (const std::string_view name : row.each_name())
        all.push_back(facts_of(family, row, name));
    }
  }
  return all;
}

}  // namespace

void publish_coverage() {
  static torch::Library& library =
      *new torch::Library(torch::Library::FRAGMENT, "firesteel", std::nullopt, __FILE__, __LINE__);
  library.def("ops_that(str property) -> str[]", ops_that);
  library.def("coverage() -> Dict(str, str[])[]", coverage);
  attend_op();  // Defines it, for the prelude to find.
}

}  // namespace firesteel
