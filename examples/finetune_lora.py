"""Fine-tune a pretrained language model with LoRA and `Trainer`, in bfloat16 with checkpointing.

It trains twice, eagerly and compiled, on the text of Python's own manual. Downloads the model.
On a CPU without instructions for bfloat16, an eager step can take half a minute.
"""

import argparse
import statistics
import tempfile
import time
from itertools import pairwise
from pydoc_data.topics import topics
from typing import Any

import firesteel
import peft
import torch
import transformers


class Clock(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())


def train(options: argparse.Namespace, rows: Any, compiles: bool) -> tuple[list[float], float]:
    """Gives the losses, and the median seconds of a step."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear")
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            bf16=not options.float32,
            gradient_checkpointing=True,
            torch_compile=compiles,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            learning_rate=1e-3,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=not torch.cuda.is_available(),
        )
        trainer = transformers.Trainer(
            peft.get_peft_model(model, lora), arguments, train_dataset=rows, callbacks=[clock]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return losses, statistics.median(end - start for start, end in pairwise(clock.times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--float32", action="store_true", help="for a CPU without bfloat16")
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer("\n".join(topics.values()), return_tensors="pt", verbose=False).input_ids[0]
    rows = [{"input_ids": each, "labels": each} for each in tokens.split(options.length)[:-1]]

    eager_losses, eager_seconds = train(options, rows, compiles=False)
    firesteel.install()  # From here on, `torch_compile=True` means firesteel.
    losses, seconds = train(options, rows, compiles=True)

    print(" step   firesteel       eager")
    for step, (loss, eager_loss) in enumerate(zip(losses, eager_losses, strict=True)):
        print(f"{step:5} {loss:11.4f} {eager_loss:11.4f}")
    counts = firesteel.stats()
    print(f"seconds a step: firesteel {seconds:.2f}, eager {eager_seconds:.2f}")
    print(f"calls: {counts.recordings} recorded, {counts.replays} replayed")


if __name__ == "__main__":
    main()
