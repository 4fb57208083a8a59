#include "trace/reasons.h"

namespace firesteel {

const char* name_of(Reason::Kind kind) {
  using enum Reason::Kind;
  switch (kind) {
    case Branch: return "branch";
    case Direct: return "direct";
    case FillsCache: return "cache";
    case Tolerated: return "tolerated";
    case Residual: return "residual";
    case Forbidden: return "forbidden";
    case Fallback: return "fallback";
    case GivesUp: return "gives_up";
    case Warning: return "warning";
  }
  return "";
}

Stop::Stop(const Reason& reason, std::initializer_list<std::string_view> details)
    : reason(&reason) {
  std::string_view rest = reason.message;
  for (const std::string_view detail : details) {
    const size_t blank = rest.find('{');
    if (blank == std::string_view::npos) break;
    message.append(rest.substr(0, blank)).append(detail);
    rest.remove_prefix(rest.find('}', blank) + 1);
  }
  message.append(rest);
}

}  // namespace firesteel
