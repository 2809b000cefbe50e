"""Compile a trained GRU for a Cortex-M4, and let it read handwritten digits on an emulated board.

The model and the images come from train_digits.py, which credits the data set.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tvm_rnn

HERE = Path(__file__).resolve().parent
MODEL = HERE / "digits_gru.tflite"
HELD_OUT = HERE / "digits_held_out.npz"
INPUT_NAME = "serving_default_rows:0"
ARM_TOOLS = ("arm-none-eabi-gcc", "qemu-system-arm")
SHADES = " .:+#"


def choose_target() -> tuple[str | None, str]:
    """The CPU to compile for and the board to run on."""
    missing = [tool for tool in ARM_TOOLS if shutil.which(tool) is None]
    if not missing:
        return "cortex-m4", "mps2-an386"
    print(
        f"Cannot find {' or '.join(missing)}, so the model runs on this computer instead.\n"
        "For the Cortex-M4's cycles, flash and RAM, run:\n"
        "  sudo apt install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm\n"
    )
    return None, "host"


def draw(image: NDArray[np.float32]) -> str:
    levels = np.rint(image * (len(SHADES) - 1)).astype(int)
    return "\n".join("    " + "".join(2 * SHADES[level] for level in row) for row in levels)


def describe_cost(result: tvm_rnn.RunResult) -> dict[str, str]:
    assert result.cost is not None, "the run was timed"
    if result.memory is None:
        return {"Time per image": f"{result.cost * 1e6:,.1f} microseconds"}
    return {
        "Time per image": f"{result.cost:,.0f} {result.unit} (estimated by emulation)",
        "Flash": f"{result.memory.flash:,} bytes",
        "RAM": f"{result.memory.ram:,} bytes static, {result.memory.stack:,} of stack",
    }


def main() -> None:
    with np.load(HELD_OUT) as data:
        images, digits, expected = data["images"], data["digits"], data["keras_probabilities"]
    cpu, board = choose_target()

    with tempfile.TemporaryDirectory() as work:
        archive = Path(work) / "digits.tar"
        print(f"Compiling {MODEL.name} to {cpu or 'portable'} C...", flush=True)
        tvm_rnn.compile_model(MODEL, archive, cpu=cpu)
        print(f"Running {len(images)} held-out images on {board}...", flush=True)
        # The leading axis counts invocations; the one after it is the model's batch of 1.
        inputs = {INPUT_NAME: images[:, np.newaxis]}
        result = tvm_rnn.run_archive(archive, inputs, board=board, time=True)

    probabilities = result.outputs["output_0"][:, 0]
    predictions = probabilities.argmax(axis=1)
    correct = int((predictions == digits).sum())
    difference = np.abs(probabilities - expected).max()
    facts = {
        "Prediction": f"{predictions[0]} (probability {probabilities[0].max():.3f})",
        "True digit": f"{digits[0]}",
        "Accuracy": f"{correct / len(digits):.1%} ({correct} of {len(digits)})",
        "Against Keras": f"probabilities differ by at most {difference:.1e}",
        **describe_cost(result),
    }
    print(f"\n{draw(images[0])}\n")
    for label, text in facts.items():
        print(f"{label:16}{text}")
    if not difference < 1e-4:
        sys.exit("error: the compiled model does not agree with Keras")


if __name__ == "__main__":
    try:
        main()
    except tvm_rnn.TvmRnnError as error:
        sys.exit(f"error: {error}")
