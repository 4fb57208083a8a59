"""Models at their published sizes and in the precisions that people run them in.

The same contract as in workloads.py.
"""

import itertools

import torch
from workloads import inference, workload

BF16 = torch.bfloat16


def tokens(batch, length):
    return torch.randint(0, 30000, (batch, length))


def bert_base(dropout=0.0):
    from transformers import BertConfig, BertForSequenceClassification

    return BertForSequenceClassification(
        BertConfig(
            num_labels=100, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
        )
    )


def gpt2_124m():
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(
        GPT2Config(
            vocab_size=50304, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False
        )
    )


def llama(width, layers, heads, groups, inner, vocabulary):
    from transformers import LlamaConfig, LlamaForCausalLM

    return LlamaForCausalLM(
        LlamaConfig(
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=groups,
            intermediate_size=inner,
            vocab_size=vocabulary,
            tie_word_embeddings=True,
        )
    )


def smollm_135m():
    return llama(576, 30, 9, 3, 1536, 49152)


def image_model(name):
    from transformers import AutoConfig, AutoModelForImageClassification

    return AutoModelForImageClassification.from_config(AutoConfig.for_model(name, num_labels=1000))


def logits(jit, model, example):
    step = inference(jit(model.eval()), example)
    return lambda: step().logits


def decoding(jit, model, new_tokens, **options):
    """`generate` on a fixed continuation, so that a near tie cannot send the sides apart."""
    prompt = tokens(1, 32)
    forced = torch.full((1, model.config.vocab_size), -1e9)
    forced[0, 7] = 0
    model.eval().forward = jit(model.forward)
    options |= {
        "max_new_tokens": new_tokens,
        "do_sample": False,
        "pad_token_id": 0,
        "disable_compile": True,
        "output_logits": True,
        "return_dict_in_generate": True,
        "logits_processor": [lambda *_: forced],
    }
    return lambda: model.generate(prompt, **options).logits


def training(model, loss, autocast=False):
    last = list(model.parameters())[-1]

    def step():
        model.zero_grad()
        with torch.autocast(last.device.type, BF16, enabled=autocast):
            value = loss()
        value.backward()
        return value.detach(), last.grad

    return step


def language_training(jit, model, shape, autocast=False):
    compiled, batches = jit(model), itertools.cycle([tokens(*shape), tokens(*shape)])

    def loss():
        batch = next(batches)
        return compiled(input_ids=batch, labels=batch, use_cache=False).loss

    return training(model, loss, autocast)


def classifier_training(jit, model, x, autocast=False):
    compiled, y = jit(model), torch.randint(0, 100, (len(x),))
    return training(model, lambda: compiled(x, labels=y).loss, autocast)


@workload("full-inference")
def bert_base_1(jit):
    return logits(jit, bert_base(), tokens(1, 128))


@workload("full-inference")
def bert_base_8(jit):
    return logits(jit, bert_base(), tokens(8, 256))


@workload("full-inference")
def resnet50_4(jit):
    return logits(jit, image_model("resnet"), torch.randn(4, 3, 224, 224))


@workload("full-inference")
def convnext_tiny_1(jit):
    return logits(jit, image_model("convnext"), torch.randn(1, 3, 224, 224))


@workload("full-inference")
def smollm_decode(jit):
    return decoding(jit, smollm_135m(), 16)


@workload("full-training")
def gpt2_124m_train(jit):
    return language_training(jit, gpt2_124m(), (2, 256))


@workload("full-training")
def bert_base_dropout_train(jit):
    from torch._inductor import config

    config.fallback_random = True  # Inductor then draws eager's numbers, as firesteel does.
    return classifier_training(jit, bert_base(dropout=0.1), tokens(4, 128))


@workload("full-training")
def resnet50_train(jit):
    return classifier_training(jit, image_model("resnet"), torch.randn(8, 3, 160, 160))


@workload("full-half")
def bert_base_bf16(jit):
    return logits(jit, bert_base().to(BF16), tokens(4, 128))


@workload("full-half")
def smollm_decode_bf16(jit):
    return decoding(jit, smollm_135m().to(BF16), 16)


@workload("full-half")
def gpt2_124m_train_amp(jit):
    return language_training(jit, gpt2_124m(), (2, 256), autocast=True)
