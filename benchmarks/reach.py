"""Workloads that use checkpoints, transforms, custom functions, quantised weights and flex
attention. The contract is that of workloads.py."""

import torch
import torch.nn.functional as F
from torch import func, nn
from workloads import inference, llama, tokens, training, workload


@workload("reach")
def llama_checkpointed_train(jit):
    model, batch = llama(), tokens(4, 128)
    model.gradient_checkpointing_enable()
    compiled = jit(model)
    return training(model, lambda: compiled(input_ids=batch, labels=batch, use_cache=False).loss)


@workload("reach")
def per_sample_gradients(jit):
    net = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))
    weights = {name: weight.detach() for name, weight in net.named_parameters()}

    def loss(weights, x, y):
        return F.cross_entropy(func.functional_call(net, weights, x[None]), y[None])

    @jit
    def clipped(x, y):
        each = func.vmap(func.grad(loss), in_dims=(None, 0, 0))(weights, x, y).values()
        norms = sum(g.flatten(1).square().sum(1) for g in each).sqrt().clamp(min=1)
        return [torch.einsum("b,b...->...", 1 / norms, g) for g in each]

    x, y = torch.randn(64, 16), torch.randint(4, (64,))
    return lambda: clipped(x, y)


@workload("reach")
def spiking_network_train(jit):
    class Spike(torch.autograd.Function):
        @staticmethod
        def forward(ctx, charge):
            ctx.save_for_backward(charge)
            return (charge > 1).float()

        @staticmethod
        def backward(ctx, gradient):
            return gradient / (1 + 10 * (ctx.saved_tensors[0] - 1).abs()) ** 2

    layer, inputs = nn.Linear(64, 128), torch.randn(50, 32, 64)

    @jit
    def rate(inputs):
        charge = total = 0
        for x in inputs:
            charge = 0.9 * charge + layer(x)
            spike = Spike.apply(charge)
            charge, total = charge - spike, total + spike
        return total.mean()

    return training(layer, lambda: rate(inputs))


@workload("reach")
def smollm_decode_int8(jit):
    """It generates a fixed continuation, so that a near tie cannot send the sides apart."""
    from torchao.quantization import Int8WeightOnlyConfig, quantize_
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=576,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        intermediate_size=1536,
        vocab_size=49152,
        tie_word_embeddings=True,
    )
    model = LlamaForCausalLM(config)
    quantize_(model.model, Int8WeightOnlyConfig())
    prompt, forced = torch.randint(0, 30000, (1, 32)), torch.full((1, config.vocab_size), -1e9)
    forced[0, 7] = 0
    model.eval().forward = jit(model.forward)
    return lambda: (
        model.generate(
            prompt,
            max_new_tokens=16,
            do_sample=False,
            pad_token_id=0,
            disable_compile=True,
            output_logits=True,
            return_dict_in_generate=True,
            logits_processor=[lambda *_: forced],
        ).logits
    )


@workload("flex")
def sliding_window_attention(jit):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def sees(batch, head, query, key):
        return (query >= key) & (query - key < 256)

    mask = create_block_mask(sees, None, None, 2048, 2048, device="cpu")
    return inference(jit(flex_attention), *torch.randn(3, 1, 8, 2048, 64), block_mask=mask)
