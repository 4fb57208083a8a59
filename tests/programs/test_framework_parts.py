"""Frameworks call a compiled module's other methods, and those call its parts."""

import copy
import os
from unittest import mock

import accelerate
import firesteel
import lightning
import peft
import pytest
import torch
import transformers
from torch import nn

from tests.programs.cases_transformers import build


def test_trainer_asked_to_compile(tmp_path):
    def train(model, **options):
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=6,
            per_device_train_batch_size=2,
            optim="sgd",
            learning_rate=0.1,
            use_cpu=True,
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
            **options,
        )
        transformers.Trainer(model, arguments, train_dataset=rows).train()
        return model.state_dict()

    model = build("causal", "llama", {})
    rows = [{"input_ids": each, "labels": each} for each in torch.randint(3, 128, (12, 6))]
    expected = train(copy.deepcopy(model))
    with mock.patch.dict(os.environ), firesteel.install():
        trained = train(model, torch_compile=True)
    # It keeps the settings for the whole process.
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    torch.testing.assert_close(trained, expected, rtol=1e-3, atol=1e-4)
    assert firesteel.stats().replays >= 3 and firesteel.stats().fused_ops > 0


@pytest.mark.parametrize("calls_itself", [False, True])
def test_a_lightning_step(calls_itself):
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch, index):
            return (self if calls_itself else self.net)(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit(task):
        lightning.Trainer(
            accelerator="cpu",
            max_epochs=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(task, batches)
        return task.state_dict()

    task, batches = Task(), torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=2)
    expected = fit(copy.deepcopy(task))
    torch.testing.assert_close(fit(firesteel.compile(task)), expected)
    assert firesteel.stats().replays >= 4


def replays_of_last_generation(model, tokens, prompt=lambda: torch.randint(3, 128, (1, 4))):
    compiled = firesteel.compile(model.eval())
    for _ in range(3):
        before = firesteel.stats(compiled).replays
        options = {model.main_input_name: prompt(), "do_sample": False}
        options |= {"max_new_tokens": tokens, "min_new_tokens": tokens}
        torch.testing.assert_close(compiled.generate(**options), model.generate(**options))
    return firesteel.stats(compiled).replays - before


def test_generate_with_lora():
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False
    )
    model = peft.get_peft_model(build("causal", "llama", {}), config)
    assert replays_of_last_generation(model, 6) >= 6


def test_generate_replays_the_encoder_too():
    assert replays_of_last_generation(build("seq2seq", "t5", {}), 6) == 6 + 1


def test_generate_replays_the_encoder_of_whisper():
    sizes = {"vocab_size": 128, "d_model": 16, "num_mel_bins": 8, "max_source_positions": 10}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(**sizes, **tokens, begin_suppress_tokens=None)
    model = transformers.WhisperForConditionalGeneration(config)
    assert replays_of_last_generation(model, 6, lambda: torch.randn(1, 8, 20)) == 6 + 1
