"""What a compiled call knows of the checkpoint around it. src/replay/recomputation.h says why."""

from typing import Any

import torch
from torch.utils import checkpoint

_CELLS = ("frame", "target_frame_ref", "gid", "recompute_context")


def cells_of(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if name in _CELLS}


def innermost() -> tuple[Any, Any, Any]:
    """The checkpoint's frame; the backward that computes it again, or None; and the pack hook."""
    pack = torch._C._autograd._top_saved_tensors_default_hooks(False)[0]
    pack = getattr(pack, "__wrapped__", pack)
    cells = cells_of(pack)
    if "frame" in cells:
        return cells["frame"], None, pack
    return cells["target_frame_ref"](), cells["gid"], pack


def saved_so_far() -> int:
    frame, backward, _ = innermost()
    return int(len(frame.weak_holders) if backward is None else frame.recomp_counter[backward])


class Ledger:
    """The steps of one compiled call, which its second run finds by what was saved before it."""

    def __init__(self, trace: int) -> None:
        self._frame, self._backward, pack = innermost()
        self.is_second_run = self._backward is not None
        # Each run has a hook of its own.
        turns = vars(pack).setdefault("firesteel_turns", {})
        place = (trace, saved_so_far())
        turns[place] = turns.get(place, 0) + 1
        calls = vars(self._frame).setdefault("firesteel_calls", {})
        # For each plan of the first run, how much had been saved after it.
        self.steps, self._totals = calls.setdefault((place, turns[place]), ([], []))
        self._later_totals = iter(self._totals)

    def before_plan(self) -> bool:
        self._saved = len(self._frame.weak_holders)
        self._stops_early, self._frame.early_stop = self._frame.early_stop, False
        return bool(
            self.is_second_run and next(self._later_totals) == self._saved and self._stops_early
        )

    def after_plan(self, is_done: bool) -> BaseException | None:
        frame = self._frame
        frame.early_stop = self._stops_early
        if not self.is_second_run:
            if is_done:
                self._totals.append(len(frame.weak_holders))
            else:
                del frame.weak_holders[self._saved :], frame.x_metadatas[self._saved :]
            return None
        is_whole = frame.recomp_counter[self._backward] == len(frame.weak_holders)
        return checkpoint._StopRecomputationError() if frame.early_stop and is_whole else None
