"""What only a CUDA device can show. They are skipped without one."""

import torch
import torch.nn.functional as F
from torch import nn


def rand(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def case_inputs_that_overlap_only_later(jit):
    @jit
    def f(a, b):
        before = b * 2
        a.add_(1)
        return before + b * 2

    for shared in (False, False, False, True, True, False):
        a = rand(8)
        yield f(a, a.view(8) if shared else rand(8)), a


def case_results_outlive_later_calls_whole(jit):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).cuda()
    f = jit(model)
    with torch.no_grad():
        yield [f(rand(4, 8)) for _ in range(40)]


def case_result_fed_back_whole(jit):
    f, x, kept = jit(lambda x: (x * 1.1).sin() + x.mean()), rand(64), []
    for _ in range(40):
        x = f(x)
        kept.append(x)
    yield kept


def case_many_forwards_before_one_backward_whole(jit):
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 1)).cuda()
    f = jit(model)
    for count in (1, 1, 1, 1, 1, 1, 3, 7, 2):
        model.zero_grad()
        sum(f(rand(4, 8)).pow(2).sum() for _ in range(count)).backward()
        yield [p.grad for p in model.parameters()]


def case_gradients_accumulate_over_calls_whole(jit):
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)).cuda()
    f = jit(model)
    for _ in range(20):
        f(rand(4, 8)).sin().sum().backward()
    yield [p.grad for p in model.parameters()]


def case_parameter_storage_replaced_whole(jit):
    model = nn.Linear(8, 8).cuda()
    f = jit(model)
    with torch.no_grad():
        for step in range(30):
            if step % 10 == 9:
                model.weight.data = rand(8, 8)
            yield f(rand(4, 8))


def case_random_stream_whole(jit):
    f = jit(lambda x: F.dropout(x * 2, 0.3) + torch.rand_like(x) + torch.randn(33, device="cuda"))
    for step in range(20):
        if step == 12:
            torch.manual_seed(5)
        yield f(rand(70, 33)), torch.rand(3, device="cuda")


def case_recurrent_dropout_stream(jit):
    model = nn.LSTM(8, 8, 2, dropout=0.5).cuda()
    f = jit(model)
    for _ in range(6):
        yield f(rand(5, 3, 8))[0], torch.rand(2, device="cuda")


def case_ops_that_zeros_would_upset_whole(jit):
    @jit
    def f(weights, rows, table):
        chosen = torch.multinomial(weights.softmax(-1) * rows, 1)
        return F.embedding(chosen + rows.long() - 1, table), torch.bernoulli(1 / (1 + rows))

    for _ in range(5):
        yield f(rand(4, 6), torch.ones(4, 1, device="cuda"), rand(6, 3))


def case_attention_backend_switched(jit):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    f = jit(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True))
    for backend in (
        [SDPBackend.EFFICIENT_ATTENTION] * 3 + [SDPBackend.MATH] * 3 + [SDPBackend.FLASH_ATTENTION]
    ):
        with sdpa_kernel(backend):
            result = attempt(f, rand(2, 2, 16, 16))
            yield type(result).__name__ if isinstance(result, Exception) else result


def case_tf32_switched(jit):
    f, a = jit(lambda a: (a @ a) * 1), rand(256, 256)
    for allowed in (False, False, False, True, True, False):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        yield torch.equal(f(a), a @ a)
    torch.backends.cuda.matmul.allow_tf32 = False


def case_pinned_result(jit):
    f = jit(lambda x: torch.empty(8, pin_memory=True).copy_(x * 2))
    for _ in range(4):
        result = f(rand(8))
        yield result, result.is_pinned()


def case_copies_between_host_and_device_whole(jit):
    f = jit(lambda x, scale: ((x.cuda() * scale).tanh().cpu() + x, x.cuda().sum()))
    for _ in range(12):
        yield f(torch.randn(8), torch.randn(()))


def case_called_on_a_side_stream_whole(jit):
    f, side = jit(lambda x: (x * 2).sin() + 1), torch.cuda.Stream()
    for _ in range(12):
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**6)
            result = f(torch.full((1000,), 3.0, device="cuda") + rand(1000))
        side.synchronize()
        yield result


def case_streams_wait_inside(jit):
    side = torch.cuda.Stream()

    @jit
    def f(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x
            for _ in range(30):
                y = (y @ x).tanh()
        torch.cuda.current_stream().wait_stream(side)
        return y.sum(0)[:4].sign()

    for _ in range(6):
        yield f(torch.eye(2048, device="cuda") * rand(1))


def case_inside_a_users_own_graph(jit):
    f, x, graph = jit(lambda x: (x * 2).cos().sum(0)), rand(16, 16), torch.cuda.CUDAGraph()
    for _ in range(12):
        f(x)
    with torch.cuda.graph(graph):
        result = f(x)
    for _ in range(3):
        x.copy_(rand(16, 16))
        graph.replay()
        yield result


def case_autocast_training_whole(jit):
    model = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4)).cuda()

    @jit
    def loss(x, y):
        with torch.autocast("cuda", torch.bfloat16):
            return F.cross_entropy(model(x), y)

    for _ in range(5):
        model.zero_grad()
        value = loss(rand(8, 16), torch.randint(0, 4, (8,), device="cuda"))
        value.backward()
        yield value.bfloat16(), [p.grad.bfloat16() for p in model.parameters()]


def case_scaled_float16_step(jit):
    model, scaler = nn.Linear(16, 4).cuda(), torch.amp.GradScaler()
    optimizer, f = torch.optim.SGD(model.parameters(), 0.1), jit(model)
    for _ in range(8):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = f(rand(8, 16)).float().pow(2).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield model.weight.half(), scaler.get_scale()


def case_optimizer_step_whole(jit):
    model = nn.Linear(8, 8).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    step = jit(optimizer.step)
    for _ in range(8):
        optimizer.zero_grad()
        model(rand(4, 8)).pow(2).sum().backward()
        step()
        yield model.weight


def case_channels_last_strides_whole(jit):
    model = (
        nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        .cuda()
        .to(memory_format=torch.channels_last)
    )
    f = jit(model)
    for _ in range(5):
        result = f(rand(2, 8, 9, 9))
        yield result.half(), result.stride(), model[1].running_mean.half()


def case_first_calls_take_no_extra_memory_whole(jit):
    f, x = jit(lambda x: (x * 2).sin().sum()), rand(2**26)
    torch.cuda.reset_peak_memory_stats()
    for _ in range(12):
        f(x)
    yield torch.cuda.max_memory_allocated() <= 3.1 * x.nbytes


def case_memory_returns_when_the_function_goes(jit):
    import gc

    x = rand(2**24)
    before = torch.cuda.memory_allocated()
    f = jit(lambda x: (x.sin().cumsum(0) * 2).cumsum(0).max())
    for _ in range(20):
        f(x)
    del f
    gc.collect()
    yield torch.cuda.memory_allocated() - before < 2**20


def case_no_wait_for_the_device_whole(jit):
    model = nn.Sequential(nn.Linear(8, 8), nn.Softmax(-1)).cuda()
    f, x = jit(model), rand(4, 8)
    for _ in range(12):
        f(x).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [f(x) for _ in range(3)]
        results[0].sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    yield results


def case_out_of_memory_can_be_caught(jit):
    f = jit(lambda x, n: (x.expand(n, 1024) * 2).cumsum(0)[-1] / n)
    for n in (4, 4, 4, 8, 16, 2**28, 4, 8):
        result = attempt(f, rand(1, 1024), n)
        yield type(result).__name__ if isinstance(result, Exception) else result
