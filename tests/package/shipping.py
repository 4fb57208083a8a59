"""Takes exported architectures to a file, to ONNX Runtime and to AOTInductor, at other sizes.

`python -m tests.package.shipping [NAME ...]` tries those named, or all.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import firesteel
import onnxruntime
import torch

from tests.package.exported_models import HEAD_OF, arguments_of_export, inputs_for

# It holds an op of transformers' own.
BEYOND_ONNX = {"mixtral"}
THROUGH_AOT_INDUCTOR = {"llama", "mamba", "resnet"}
SIZES = (2, 11), (5, 4)
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
# transformers has to know its output class and its own ops.
LOADER = f"""
import importlib, pathlib, sys
sys.modules["firesteel"] = None
import torch
for path in pathlib.Path().glob("*.pt2"):
    module, pairs = torch.load(path.with_suffix(".pairs"))
    importlib.import_module(module)
    program = torch.export.load(path).module()
    for inputs, logits in pairs:
        torch.testing.assert_close(program(**inputs).logits, logits, **{TOLERANCE})
    print(path.stem)
"""


@torch.no_grad()
def export(name):
    """The program, the model's module, and inputs with eager's logits."""
    model, *call = arguments_of_export(name)
    program = firesteel.export(model, *call)
    inputs = [inputs_for(name, *sizes) for sizes in SIZES]
    return program, type(model).__module__, [(each, model(**each).logits) for each in inputs]


def check_files(exports, folder):
    for name, (program, *rest) in exports.items():
        torch.export.save(program, folder / f"{name}.pt2")
        torch.save(rest, folder / f"{name}.pairs")
    loaded = subprocess.check_output([sys.executable, "-c", LOADER], cwd=folder, text=True)
    assert set(loaded.split()) == set(exports)


@torch.no_grad()
def check_onnx(program, pairs, folder):
    torch.onnx.export(program, f=folder / "model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for inputs, logits in pairs:
        arrays = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
        got = torch.from_numpy(session.run(None, arrays)[0])
        # For padding that can attend to nothing, torch.onnx's attention is not torch's.
        real = inputs["attention_mask"].bool() if "attention_mask" in inputs else ...
        torch.testing.assert_close(got[real], logits[real], **TOLERANCE)


@torch.no_grad()
def check_aot_inductor(program, pairs, folder):
    path = torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/aot.pt2")
    compiled = torch._inductor.aoti_load_package(path)
    for inputs, logits in pairs:
        torch.testing.assert_close(compiled(**inputs).logits, logits, **TOLERANCE)


def main(names):
    exports = {name: export(name) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        check_files(exports, Path(folder))
        print(f"{len(names)} load without firesteel", flush=True)
        for name, (program, _, pairs) in exports.items():
            if name not in BEYOND_ONNX:
                check_onnx(program, pairs, Path(folder))
                print(f"{name} runs in ONNX Runtime", flush=True)
            if name in THROUGH_AOT_INDUCTOR:
                check_aot_inductor(program, pairs, Path(folder))
                print(f"{name} runs as AOTInductor's library", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(HEAD_OF))
