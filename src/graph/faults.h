// Failures on demand, so that tests can take every way out.
#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace firesteel {

enum class Fault : uint8_t { None, Guard, Pass, Allocation, Instruction };

struct ArmedFault {
  std::atomic<Fault> kind = Fault::None;  // None again once it has struck.
  std::atomic<int64_t> occasions_left = 0;
};
inline ArmedFault armed_fault;

// Counts so many occasions. Gives the position of the one that fails, or else a negative number.
inline int64_t fault_among(Fault kind, int64_t occasions) {
  if (armed_fault.kind.load(std::memory_order_relaxed) != kind) return -1;
  const int64_t position = armed_fault.occasions_left.fetch_sub(occasions);
  if (position >= occasions) return -1;
  armed_fault.kind = Fault::None;
  return position;
}

inline void may_fail(Fault kind) {
  if (fault_among(kind, 1) == 0) throw std::logic_error("an injected fault");
}

// Not every allocator has a class of its own for this.
inline bool is_out_of_memory(const std::exception& error) {
  const std::string_view text = error.what();
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         text.find("allocate memory") != std::string_view::npos ||
         text.find("out of memory") != std::string_view::npos;
}

// torch's errors go on with a C++ backtrace.
inline std::string first_line(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

}  // namespace firesteel
