"""The architectures of the cases, with inputs whose batch and length change."""

import torch
from torch.export import Dim

from tests.programs.cases_transformers import ARCHITECTURES, build

HEAD_OF = {name: head for head in ARCHITECTURES for name in ARCHITECTURES[head]}


def inputs_for(name, rows, length):
    if (head := HEAD_OF[name]) == "image":
        return {"pixel_values": torch.randn(rows, 3, 32, 32)}
    ids = torch.randint(3, 128, (rows, length))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    inputs["attention_mask"][0, : length // 3] = 0
    if head == "seq2seq":
        inputs["decoder_input_ids"] = ids.flip(1)
    return inputs | ({} if head == "masked" else {"use_cache": False})


def arguments_of_export(name, length_changes=True):
    """The model, its arguments, its keywords and its changing sizes."""
    head, inputs = HEAD_OF[name], inputs_for(name, 3, 7)
    dims = dict.fromkeys(range(2 if length_changes and head != "image" else 1), Dim.DYNAMIC)
    shapes = {key: dims if torch.is_tensor(value) else None for key, value in inputs.items()}
    return build(head, name, ARCHITECTURES[head][name]).eval(), (), inputs, shapes
