// Typed straight-line arithmetic on one element, or one row, of some tensors.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/primitives.h"

namespace firesteel {

struct Term {
  enum class Kind : uint8_t {
    Invalid,
    Constant,
    Value,     // A tensor of the graph, broadcast to the formula's sizes; or a number.
    Table,     // A tensor of the formula's rank, of which an index picks along one dimension.
    Local,     // The result of an earlier assignment.
    Incoming,  // What a product has given, in a formula that follows one. Half precision sums in
               // float32.
  };
  Kind kind = Kind::Invalid;
  // A tensor's own. A constant or a number is converted to it.
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  int32_t index = 0;  // A ValueId, or the position of an assignment.
  double constant = 0;

  Term() = default;
  Term(double number) : kind(Kind::Constant), constant(number) {}  // NOLINT
  Term(Kind kind, c10::ScalarType dtype, int32_t index = 0)
      : kind(kind), dtype(dtype), index(index) {}
  static Term of_value(const Graph& graph, ValueId value) {
    return {Kind::Value, graph.layout(value).dtype, value};
  }

  [[nodiscard]] bool is(double number) const {
    return kind == Kind::Constant && constant == number;
  }
  [[nodiscard]] bool is_value(ValueId value) const { return kind == Kind::Value && index == value; }
  bool operator==(const Term&) const = default;
};

// Its operands have the dtypes that the primitive's typing asks for. Only a cast converts.
struct Assignment {
  Primitive primitive;
  c10::ScalarType dtype;
  std::array<Term, 3> terms;

  [[nodiscard]] std::span<Term> operands() { return std::span(terms).first(info(primitive).arity); }
  [[nodiscard]] std::span<const Term> operands() const {
    return std::span(terms).first(info(primitive).arity);
  }
};

// The last assignment gives the result. Without any, that is the incoming term.
struct Formula {
  std::vector<Assignment> assignments;

  Term add(const Assignment& assignment) {
    assignments.push_back(assignment);
    return {Term::Kind::Local, assignment.dtype, static_cast<int32_t>(assignments.size() - 1)};
  }
  // Adds nothing if the term has that dtype.
  Term cast(Term term, c10::ScalarType dtype) {
    return term.dtype == dtype ? term : add({Primitive::Cast, dtype, {term}});
  }
  [[nodiscard]] Term result(c10::ScalarType incoming) const {
    if (assignments.empty()) return {Term::Kind::Incoming, incoming};
    return {Term::Kind::Local, assignments.back().dtype,
            static_cast<int32_t>(assignments.size() - 1)};
  }
  template <typename Visit>
  void for_each(Term::Kind kind, Visit visit) const {
    for (const Assignment& assignment : assignments) {
      for (const Term& term : assignment.operands()) {
        if (term.kind == kind) visit(term.index);
      }
    }
  }
  template <typename Visit>
  void for_each_value(Visit visit) const {
    for_each(Term::Kind::Value, visit);
  }
};

inline Term constant_in(c10::ScalarType dtype, double number) {
  Term term(number);
  term.dtype = dtype;
  return term;
}

}  // namespace firesteel
