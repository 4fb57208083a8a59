"""CUDA graphs keep the promise. All of it runs on stand-ins."""

import copy
import gc
import re
import weakref

import pytest
import torch
from replaying import randn
from torch import nn

from tests.cuda.serving import assert_like_eager, compile_for, tiers
from tests.cuda.stand_in import Capture
from tests.cuda.stand_in.capture import LISTENER

pytestmark = pytest.mark.usefixtures("driver")
WARM = 6


def network(*more):
    layers = [nn.Linear(8, 16), nn.GELU(), *more, nn.Linear(16, 16), nn.LayerNorm(16)]
    model = nn.Sequential(*layers, nn.Linear(16, 8), nn.Tanh())
    return compile_for(2, copy.deepcopy(model)), model


def on_both(sides, program):
    """Compares what the program yields. Some of it must come from graphs."""
    replays, seen = Capture.replays, []
    for side in sides:
        torch.manual_seed(1)
        seen.append(list(program(side)))
    torch.testing.assert_close(*seen, rtol=1e-4, atol=1e-4)
    return Capture.replays - replays


def instances(compiled):
    return [int(re.search(r"with (\d+) instances", line)[1]) for line in tiers(compiled)]


def test_no_result_is_overwritten(driver):
    def program(model):
        x = torch.randn(4, 8)
        with torch.no_grad():
            for _ in range(20):
                yield (x := model(x))

    assert on_both(sides := network(), program) >= 20 - WARM
    assert tiers(sides[0]) == [
        "tier 2: generated kernels serve 3 of 3 loops; "
        "CUDA graphs serve 1 of 1 stretches, with 1 instances"
    ]
    before = driver.stand_in_launches()
    with torch.no_grad():
        result = sides[0](torch.randn(4, 8))
    assert driver.stand_in_launches() == before
    assert result.resize_(100).untyped_storage().resizable()


def test_forwards_pile_up_before_a_backward():
    def program(model):
        for count in (*[1] * WARM, 3, 12, 2, 1, 1, 1, 1):
            model.zero_grad()
            sum(model(torch.randn(4, 8)).pow(2).sum() for _ in range(count)).backward()
            yield [p.grad for p in model.parameters()]

    assert on_both(sides := network(), program) > 25
    assert instances(sides[0])[0] == 8
    assert all(line.startswith("tier 2") for line in tiers(sides[0]))
    held = [sides[0](torch.randn(4, 8)) for _ in range(9)]
    assert "all its instances wait for their backwards" in tiers(sides[0])[0]
    del held


def test_gradients_accumulate_and_a_retained_graph_stays_good():
    def program(model):
        losses = []
        for _ in range(12):
            losses.append(model(torch.randn(4, 8)).sin().sum())
            losses[-1].backward(retain_graph=True)
        for loss in losses:
            loss.backward()
        yield [p.grad for p in model.parameters()]

    assert on_both(network(), program) > 8


def test_parameters_are_read_where_they_lie_now():
    def program(model):
        with torch.no_grad():
            for step in range(40):
                model[0].weight.mul_(1.01)
                if step % 10 == 9:
                    model[2].weight.data = torch.randn(16, 16)
                yield model(torch.randn(4, 8))

    assert on_both(network(), program) > 25


def test_large_inputs_are_not_copied():
    weight = torch.randn(512, 8)
    function = lambda x: ((x @ weight).tanh() @ weight.t()[:, :8]).sum(0)
    batches = [torch.randn(600, 512) for _ in range(2)]
    compiled = compile_for(2, function)
    program = lambda f: (f(batches[step % 2].normal_()) / 100 for step in range(14))
    assert on_both([compiled, function], program) >= 6
    assert instances(compiled) == [2]


def test_draws_are_eagers():
    def program(model):
        for step in range(16):
            if step == 12:
                torch.manual_seed(5)
            model.zero_grad()
            (result := model(torch.randn(4, 8))).sin().sum().backward()
            yield result, torch.rand(3), model[0].weight.grad

    assert on_both(network(nn.Dropout(0.3)), program) > 16


def test_writes_statistics_and_versions():
    def program(model):
        total = torch.zeros(4, 8)
        step = lambda x, total: total.add_(model(x).detach())[1:]
        step = compile_for(2, step) if model is sides[0] else step
        for _ in range(12):
            view = step(torch.randn(4, 8), total)
            assert view._base is total
            yield view.clone(), total._version, [each.clone() for each in model.buffers()]

    model = network(nn.BatchNorm1d(16))[1]
    assert on_both(sides := [copy.deepcopy(model), model], program) >= 12 - WARM


def test_a_write_to_what_was_saved_is_still_an_error():
    compiled, _ = network()
    for _ in range(WARM):
        compiled(torch.randn(4, 8)).sum().backward()
    before, loss = Capture.replays, compiled(x := torch.randn(4, 8)).sum()
    assert Capture.replays == before + 1
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autocast_casts_run_ahead_of_the_graph():
    def program(model):
        for _ in range(12):
            model.zero_grad()
            with torch.autocast(model[0].weight.device.type, torch.bfloat16):
                loss = model(torch.randn(4, 8)).float().sum()
            loss.backward()
            with torch.no_grad():
                model[0].weight -= 0.1
            yield loss / 1e3, model[0].weight.grad / 1e3

    assert on_both(sides := network(), program) > 8
    assert "serve 1 of 1 stretches" in tiers(sides[0])[0]


def test_what_cannot_be_captured_runs_between_graphs():
    def function(x, weight, rate):
        x = ((x @ weight).tanh() @ weight).cos()
        x = torch.linalg.solve(weight + torch.eye(8) * 9, x)
        x = ((x @ weight).tanh() @ weight).cos() @ weight
        return (x * rate) @ weight

    compiled = compile_for(2, function)
    program = lambda f: (f(*randn((8, 8), (8, 8))(), 0.1 * step) for step in range(12))
    assert on_both([compiled, function], program) >= 2 * (12 - WARM - 1)
    assert "serve 2 of 2 stretches" in tiers(compiled)[-1]


def test_the_plans_for_a_growing_cache_share_their_graphs():
    first, second = network()[1], network()[1]

    def token(x, cache):
        cache = torch.cat([cache, first(x)])
        return second(cache.mean(0, keepdim=True)), cache

    def program(step):
        x, cache = torch.randn(1, 8), torch.randn(2, 8)
        with torch.no_grad():
            for _ in range(30):
                x, cache = step(x, cache)
                yield x, cache

    before = Capture.begun
    assert on_both([compile_for(2, token), token], program) > 2 * 20
    assert Capture.begun - before <= 4


def test_a_failed_capture_drops_to_tier_1(switch_on):
    Capture.refused = ("addmm",)
    before = Capture.begun
    compiled, model = network(nn.Dropout(0.5))
    with torch.no_grad():
        assert_like_eager(compiled, model, randn((4, 8)), calls=12)
    assert Capture.begun == before + 1
    assert tiers(compiled)[0].startswith("tier 1")
    assert "its capture failed: addmm is not permitted" in tiers(compiled)[0]


def test_each_stream_has_instances_of_its_own(driver):
    def program(model):
        with torch.no_grad():
            for step in range(16):
                driver.stand_in_use_stream(step % 2)
                yield model(torch.randn(4, 8))

    assert on_both(sides := network(), program) >= 6
    assert instances(sides[0]) == [2]


def test_inside_a_capture_of_the_program_the_kernels_are_launched(driver):
    function = lambda x: (x.softmax(-1).t() + 1).contiguous().softmax(-1).t().sum(0) * 2
    compiled, x, launches = compile_for(2, function), torch.randn(8, 8), []
    for _ in range(WARM):
        compiled(x)
    assert tiers(compiled)[0].startswith("tier 2")
    driver.stand_in_capture(listener := LISTENER(launches.append))
    try:
        compiled(x)
    finally:
        driver.stand_in_capture(None)
    assert len(launches) >= 3
    assert "the program is capturing a graph of its own" in tiers(compiled)[0]


def test_graphs_go_with_the_function():
    compiled, _ = network()
    for _ in range(WARM + 3):
        compiled(torch.randn(4, 8)).sum().backward()
    captures = [weakref.ref(each) for each in gc.get_objects() if type(each).__name__ == "Capture"]
    loss = compiled(torch.randn(4, 8)).sum()
    del compiled
    gc.collect()
    assert any(each() for each in captures)
    loss.backward()
    del loss
    gc.collect()
    assert not any(each() for each in captures)
