"""The external programs that builds need, and the packages that hold them."""

import shutil
from dataclasses import dataclass

from tvm_rnn.errors import TvmRnnError


@dataclass(frozen=True)
class Tool:
    names: tuple[str, ...]
    packages: tuple[str, ...] = ()

    def find(self) -> str | None:
        return next(filter(None, map(shutil.which, self.names)), None)

    def path(self) -> str:
        found = self.find()
        if found is None:
            raise not_installed(self)
        return found


HOST_CC = Tool(("cc", "gcc"), ("gcc", "libc6-dev"))
CLANG = Tool(("clang-19", "clang"), ("clang",))
NEWLIB = Tool(("newlib",), ("libnewlib-arm-none-eabi",))
ARM_GCC = Tool(("arm-none-eabi-gcc",), ("gcc-arm-none-eabi", *NEWLIB.packages))
OBJDUMP = Tool(("arm-none-eabi-objdump",), ("binutils-arm-none-eabi",))
OBJCOPY = Tool(("arm-none-eabi-objcopy",), OBJDUMP.packages)
QEMU = Tool(("qemu-system-arm",), ("qemu-system-arm",))


def require(*tools: Tool) -> None:
    """Name everything that is missing at once, so that one command installs it."""
    missing = [tool for tool in tools if tool.find() is None]
    if missing:
        raise not_installed(*missing)


def not_installed(*tools: Tool) -> TvmRnnError:
    names = ", ".join(" or ".join(tool.names) for tool in tools)
    packages = " ".join(package for tool in tools for package in tool.packages)
    return TvmRnnError(
        f"cannot find {names}. On Debian or Ubuntu, run: sudo apt install {packages}"
    )
