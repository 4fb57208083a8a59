// Values and guards as Python would write them. Nothing here runs the program's code.
#pragma once

#include "trace/trace.h"

namespace firesteel {

// Short; "missing" for null.
std::string spell_value(PyObject* object);

struct SpelledGuard {
  std::string text;
  uint16_t site = 0;
};

// Names each register of a segment by the way that leads to it.
class Speller {
 public:
  // `parameters` name the callable and its positional arguments.
  Speller(const Segment& segment, std::span<const std::string> parameters);

  [[nodiscard]] std::vector<SpelledGuard> guards() const;
  [[nodiscard]] std::string guard_of(const Miss& miss) const;

 private:
  // How the entries of a dict are written.
  enum class Role : uint8_t { Items, Attributes, Variables, Cells };
  struct Name {
    std::string text;
    Role role = Role::Items;
    std::string owner;    // Of attributes.
    std::string absence;  // The test that there is no such thing.
    PyObject* type = nullptr;
    PyObject* code = nullptr;  // Of a function, or of the function whose cells these are.
  };

  void name_inputs(std::span<const std::string> parameters);
  void follow(const Check& check);
  void follow(const Probe& probe, const Name& subject);
  [[nodiscard]] static Name word_of(const Name& subject, int64_t offset);
  [[nodiscard]] std::string spell(Operand operand, int depth = 0) const;
  [[nodiscard]] std::string spell(const Invocation& call) const;
  [[nodiscard]] std::string spell(const Check& guard) const;

  const Segment& segment_;
  std::vector<Name> names_;
};

// The object that a guard compares with; None if it has died.
PyObject* expected_by(const Check& guard);
std::string spell_expected(const Check& guard);

}  // namespace firesteel
