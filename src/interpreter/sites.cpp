// Which line of the program the interpreter stands at.
#include "interpreter/interpreter.h"

namespace firesteel {

// torch's own wrappers are not where a user looks.
Site Interpreter::site() const {
  auto frame =
      std::find_if(frames_.rbegin(), frames_.rend(), [](const Frame& f) { return f.is_users; });
  if (frame == frames_.rend())
    frame =
        std::find_if(frames_.rbegin(), frames_.rend(), [](const Frame& f) { return !f.hidden; });
  if (frame == frames_.rend()) return {};
  return {frame->slots[kFrameCode]->object, frame->current().line};
}

uint16_t Interpreter::site_index() {
  Site here = site();
  std::vector<Site>& sites = recording.segment().notes.sites;
  if (!here.code || sites.size() > UINT16_MAX) return 0;
  const std::pair<const PyObject*, int32_t> line(here.code.get(), here.line);
  if (const auto known = site_indices_.find(line); known != site_indices_.end())
    return known->second;
  sites.push_back(std::move(here));
  return site_indices_[line] = static_cast<uint16_t>(sites.size() - 1);
}

}  // namespace firesteel
