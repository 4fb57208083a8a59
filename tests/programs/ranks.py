"""What each rank runs. It writes the outcome of every check to a file in the given folder."""

import contextlib
import datetime
import gc
import json
import sys
import traceback
import weakref
from pathlib import Path

import firesteel
import torch
import torch.distributed as dist
from replaying import description, steps
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close

STEPS = 20


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        block = lambda: nn.Sequential(
            nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8), nn.LayerNorm(8)
        )
        self.blocks = nn.ModuleList([block(), block()])

    def forward(self, x, skips=False):
        for block in self.blocks[: 1 if skips else 2]:
            x = x + block(x)
        return x.tanh()


def train(model, forward=None, accumulates=False, skips=lambda step: False):
    torch.manual_seed(1 + dist.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(STEPS):
        syncs = not accumulates or step % 2 == 1
        with contextlib.nullcontext() if syncs else model.no_sync():
            ((forward or model)(torch.randn(4, 8), skips(step)) - 0.5).square().mean().backward()
        if syncs:
            optimizer.step()
            optimizer.zero_grad()
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


def assert_compiled(compiled, most_recordings=3):
    assert firesteel.stats(compiled).replays >= STEPS - most_recordings, firesteel.stats(compiled)
    assert "backward" in description(compiled) and "product" in steps(compiled)


def check_ddp_around_a_compiled_module():
    compiled = firesteel.compile(Net(), fullgraph=True)
    assert_close(train(DDP(compiled)), train(DDP(Net())))
    assert_compiled(compiled)


def check_ddp_inside_a_compiled_function():
    model = DDP(Net())
    forward = firesteel.compile(lambda x, skips: model(x, skips) * 1)
    assert_close(train(model, forward), train(DDP(Net())))
    assert_compiled(forward, 4)


def check_compiling_ddp_itself():
    compiled = firesteel.compile(DDP(Net()))
    assert_close(train(compiled, accumulates=True), train(DDP(Net()), accumulates=True))
    assert_compiled(compiled, 5)


def check_no_sync():
    compiled = firesteel.compile(Net())
    assert_close(train(DDP(compiled), accumulates=True), train(DDP(Net()), accumulates=True))
    assert_compiled(compiled)


def check_unused_parameters():
    skips = lambda step: step % (3 + dist.get_rank()) == 2
    compiled = firesteel.compile(Net())
    ours, eager = (DDP(model, find_unused_parameters=True) for model in (compiled, Net()))
    assert_close(train(ours, skips=skips), train(eager, skips=skips))
    assert_compiled(compiled)


def check_all_reduce_starts_before_backward_ends():
    layers = nn.Sequential(*[nn.Linear(1536, 1536) for _ in range(8)])
    compiled, events = firesteel.compile(layers), []
    model = DDP(compiled)
    model.register_comm_hook(
        None, lambda _, bucket: events.append("send") or allreduce_hook(None, bucket)
    )
    # It runs when the last node of the backward has.
    layers[0].weight.register_hook(lambda _: events.append("end"))
    for _ in range(3):
        events.clear()
        model(torch.randn(2, 1536)).sum().backward()
    assert firesteel.stats(compiled).replays == 2
    assert description(compiled).count("region of") > 1
    assert events[0] == "send" and "end" in events, events


def sharded(model):
    mesh = init_device_mesh("cpu", (2,))
    for block in model.blocks:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def check_fsdp2_with_blocks_compiled_before_sharding():
    model = Net()
    model.blocks = nn.ModuleList(firesteel.compile(block) for block in model.blocks)
    assert_close(train(sharded(model)), train(sharded(Net())))
    assert_compiled(model.blocks[0], 4)


def check_fsdp2_with_blocks_compiled_after_sharding():
    model = sharded(Net())
    for index, block in enumerate(model.blocks):
        model.blocks[index] = firesteel.compile(block)
    assert_close(train(model), train(sharded(Net())))
    assert_compiled(model.blocks[0], 4)


def every_collective(x, group):
    rank = dist.get_rank()
    total = x.sin()
    before = total + 1
    dist.all_reduce(total, op=dist.ReduceOp.MAX, group=group)
    parts = [torch.empty_like(x), torch.empty_like(x)]
    dist.all_gather(parts, total * x)
    mine = torch.empty_like(x)
    dist.reduce_scatter(mine, [part + rank for part in parts])
    dist.broadcast(mine[1:], src=1)
    swapped = torch.empty_like(x)
    dist.all_to_all_single(swapped, mine.cos())
    dist.all_reduce(x * 2)  # Nobody reads it, but the other rank waits for it.
    source = None
    if rank == 0:
        dist.send(swapped * 3, 1)
    else:
        source = dist.recv(total, src=0)
    dist.barrier()
    return before, total, parts, mine, swapped + 1, source


def check_collectives_are_nodes_of_one_graph():
    compiled = firesteel.compile(every_collective, fullgraph=True)
    group = dist.new_group([0, 1])
    for rows in (4, 4, 4, 6, 8, 10):
        x = torch.randn(rows, 3)
        # Every other time the partner is eager, so a call too many or too few would show.
        side = compiled if dist.get_rank() == 0 or rows % 4 == 0 else every_collective
        assert_close(side(x, group), every_collective(x, group))
    assert firesteel.stats(compiled).recordings == 2 and firesteel.stats(compiled).replays >= 2
    text = description(compiled)
    assert text.count("segment:") == 2 and text.count("firesteel::collective") == 16, text


def check_all_to_all_of_lists_is_eagers():
    def f(x):
        parts = [torch.empty_like(x), torch.empty_like(x)]
        dist.all_to_all(parts, [x + 1, x + 2])
        return parts[0] - parts[1]

    def outcome(function, x):
        try:
            return function(x).tolist()
        except RuntimeError as error:  # Older versions of gloo lack it.
            return str(error)

    compiled = firesteel.compile(f, fullgraph=True)
    for _ in range(3):
        x = torch.randn(3)
        assert outcome(compiled, x) == outcome(f, x)
    assert firesteel.stats(compiled).replays == 2


def check_side_exits_repeat_no_collective():
    def f(x, counter, table, index):
        first = table[index]
        dist.all_reduce(counter)
        x = x * 2 if x.sum() > 0 else x - 1
        dist.all_reduce(x)
        try:
            return x + table[index + 1] + first
        except IndexError:
            return x

    compiled = firesteel.compile(f)
    for step in range(STEPS):
        if step == 5 + 4 * dist.get_rank():
            firesteel.reset()
        x, index = torch.randn(3), torch.tensor([2 if step % 7 == 6 else 0])
        ours, eager = torch.ones(1), torch.ones(1)
        assert_close(compiled(x, ours, torch.ones(3), index), f(x, eager, torch.ones(3), index))
        assert ours.item() == 2
    assert firesteel.stats(compiled).replays >= 5


def check_a_handler_sees_a_collective_fail():
    def f(x):
        y = x + 1
        try:
            dist.broadcast(y, src=7)
        except Exception:
            return y * 2

    compiled = firesteel.compile(f)
    for step in range(3):
        assert compiled(torch.tensor(float(step))) == 2 * step + 2
    assert firesteel.stats(compiled).replays == 2


def check_asynchronous_collectives_and_dtensor():
    def f(x, sharded):
        y = x + 1
        work = dist.all_reduce(y, async_op=True)
        z = (sharded * 2).full_tensor()
        work.wait()
        return y + z

    compiled, mesh = firesteel.compile(f), init_device_mesh("cpu", (2,))
    for _ in range(4):
        arguments = torch.randn(4), distribute_tensor(torch.randn(4), mesh, [Shard(0)])
        assert_close(compiled(*arguments), f(*arguments))
    assert firesteel.stats(compiled).replays >= 2 and firesteel.stats(compiled).residual_calls > 0


def check_a_trace_keeps_no_group_alive():
    compiled = firesteel.compile(lambda x, group: dist.all_reduce(x, group=group), fullgraph=True)
    group = dist.new_group([0, 1])
    compiled(torch.ones(1), group), compiled(torch.ones(1), group)
    assert firesteel.stats(compiled).replays == 1
    dist.destroy_process_group(group)
    group = weakref.ref(group)
    gc.collect()
    assert group() is None


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=30))
    outcomes = {}
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            try:
                check()
                outcomes[name] = "passed"
            except Exception:
                outcomes[name] = traceback.format_exc()
    (Path(sys.argv[1]) / f"{dist.get_rank()}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()
