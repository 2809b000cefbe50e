"""The Project API templates that come with this package."""

from __future__ import annotations

from pathlib import Path

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import data_directory

#: What each template builds.
PLATFORMS = {
    "host": "a program for this machine",
    "qemu": "bare-metal firmware for QEMU's Cortex-M machines",
    "stm32": "bare-metal firmware for STM32 boards",
    "zephyr": "a Zephyr application",
}


def template_directory(platform: str) -> Path:
    """The directory of the `host`, `qemu`, `stm32` or `zephyr` template, for any client."""
    if platform not in PLATFORMS:
        raise TvmRnnError(f"unknown platform {platform!r}. Choose one of {', '.join(PLATFORMS)}.")
    return data_directory("project_api") / platform
