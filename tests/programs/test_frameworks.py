"""Compiled models in the libraries that train and store them."""

import firesteel
import lightning
import pytest
import torch
import transformers
from replaying import steps
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset


def gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=16, vocab_size=50, n_positions=8)
    return transformers.GPT2LMHeadModel(config)


def test_hugging_face_trainer(tmp_path):
    # The trainer drops the third column only if it can read the signature of `forward`.
    rows = [{"input_ids": row, "labels": row, "note": "x"} for row in torch.randint(50, (32, 8))]

    def trained(model, folder):
        arguments = transformers.TrainingArguments(
            folder, per_device_train_batch_size=4, num_train_epochs=1, save_steps=4, use_cpu=True
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
        return trainer.train().training_loss, trainer.evaluate()["eval_loss"], model.state_dict()

    compiled = firesteel.compile(gpt2())
    assert_close(
        trained(compiled, tmp_path / "a"), trained(gpt2(), tmp_path / "b"), atol=1e-4, rtol=1e-4
    )
    assert firesteel.stats(compiled).replays >= 9 and "attention" in steps(compiled)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "a" / "checkpoint-8")
    assert_close(loaded.state_dict(), compiled.state_dict())


def test_save_pretrained_and_torch_save(tmp_path):
    compiled, ids = firesteel.compile(gpt2().eval()), torch.randint(50, (2, 8))
    compiled(ids)
    compiled.save_pretrained(tmp_path)
    plain = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert plain.config.architectures == ["GPT2LMHeadModel"]
    assert_close(compiled.from_pretrained(tmp_path)(ids).logits, plain(ids).logits)
    torch.save(compiled, tmp_path / "whole.pt")
    torch.save(compiled.state_dict(), tmp_path / "weights.pt")
    gpt2().load_state_dict(torch.load(tmp_path / "weights.pt"))
    whole = torch.load(tmp_path / "whole.pt", weights_only=False)
    whole(ids.flip(0))
    assert_close(whole(ids).logits, plain(ids).logits)
    assert firesteel.stats(whole).replays == 1


def test_generate_calls_the_compiled_model():
    model = gpt2().eval()
    compiled = firesteel.compile(model)
    for prompt in torch.randint(1, 50, (3, 1, 3)):
        replays = firesteel.stats(compiled).replays
        ours, theirs = (each.generate(prompt, max_new_tokens=3) for each in (compiled, model))
        assert_close(ours, theirs)
    assert firesteel.stats(compiled).replays == replays + 3


class Regression(lightning.LightningModule):
    def __init__(self, wrap=lambda net: net):
        super().__init__()
        torch.manual_seed(0)
        self.net = wrap(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)))

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, index):
        loss = nn.functional.mse_loss(self(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "inner"])
def test_lightning(tmp_path, whole):
    batches = DataLoader(TensorDataset(torch.randn(40, 4), torch.randn(40, 1)), batch_size=4)
    eager = Regression()
    ours = firesteel.compile(Regression()) if whole else Regression(firesteel.compile)
    for model in (eager, ours):
        trainer = lightning.Trainer(max_epochs=2, default_root_dir=tmp_path, accelerator="cpu")
        trainer.fit(model, batches)
    assert_close(ours.state_dict(), eager.state_dict())
    assert firesteel.stats(ours if whole else ours.net).replays >= 18
    loaded = Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert_close(loaded.state_dict(), eager.state_dict())


class Features(torch.utils.data.Dataset):
    def __init__(self, encoder):
        self.encoder, self.inputs = encoder, torch.randn(6, 256, 256)

    def __len__(self):
        return len(self.inputs)

    @torch.no_grad()
    def __getitem__(self, index):
        return self.encoder(self.inputs[index]), firesteel.stats(self.encoder).replays


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU())
    features = Features(firesteel.compile(model))
    features[0], features[1]  # The threads have started before the fork.
    loader = DataLoader(features, num_workers=2, multiprocessing_context=start, timeout=120)
    results, replays = zip(*loader)
    assert_close(torch.cat(results), model(features.inputs))
    assert replays[-1] == (4 if start == "fork" else 2)
