"""Writing an image to an STM32 through an ST-Link, with whichever tool is installed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from api_server.build import FIRMWARE, run_tool
from api_server.tools import Tool
from tvm_rnn.deploy.options import Option
from tvm_rnn.errors import TvmRnnError

BINARY = "build/firmware.bin"


@dataclass(frozen=True)
class Job:
    """No value needs quoting, even in OpenOCD's Tcl."""

    address: int
    part: str
    openocd_target: str
    serial_number: str | None


def _openocd(job: Job) -> list[str]:
    arguments = ["-f", "interface/stlink.cfg"]
    if number := job.serial_number:  # the command was renamed in 0.12
        arguments += ["-c", f"if {{[catch {{adapter serial {number}}}]}} {{hla_serial {number}}}"]
    arguments += ["-f", f"target/{job.openocd_target}.cfg"]
    # Its servers are of no use here, and would clash with those of a session on another board.
    arguments += ["-c", "gdb_port disabled; tcl_port disabled; telnet_port disabled"]
    return [*arguments, "-c", f"program {FIRMWARE} verify reset exit"]


def _st_flash(job: Job) -> list[str]:
    probe = ["--serial", job.serial_number] if job.serial_number else []
    return [*probe, "--reset", "write", BINARY, f"{job.address:#010x}"]


def _pyocd(job: Job) -> list[str]:
    probe = ["--uid", job.serial_number] if job.serial_number else []
    # ST's packs name a part with its package. Every package has the same flash, so take LQFP.
    return ["load", "--no-wait", "--target", f"{job.part[:11].lower()}tx", *probe, FIRMWARE]


def _cube_programmer(job: Job) -> list[str]:
    probe = [f"sn={job.serial_number}"] if job.serial_number else []
    # Not the ELF file: two of its segments can share a flash word, which ECC allows one write.
    image = [BINARY, f"{job.address:#010x}"]
    return ["-c", "port=SWD", "mode=UR", *probe, "-d", *image, "-v", "-rst"]


@dataclass(frozen=True)
class Flasher:
    tool: Tool
    arguments: Callable[[Job], list[str]]
    how_to_install: str
    advice: str = ""

    def write(self, job: Job, directory: Path, verbose: bool) -> None:
        """Write the image, and reset the board to run it."""
        try:
            run_tool([self.tool.path(), *self.arguments(job)], directory, verbose)
        except TvmRnnError as error:
            raise TvmRnnError(
                f"cannot flash the {job.part}. Check that its ST-Link is plugged in, that no "
                "debugger is using it, and that its udev rules are installed. "
                f"{self.advice}The project option flasher chooses another tool. {error}"
            ) from error


#: Its installer leaves it off the PATH.
_CUBE_HOMES = (Path.home(), Path("/usr/local"), Path("/opt"))
_CUBE = "STMicroelectronics/STM32Cube/STM32CubeProgrammer/bin/STM32_Programmer_CLI"

_FLASHERS = {
    "openocd": Flasher(Tool(("openocd",)), _openocd, "sudo apt install openocd"),
    "st-flash": Flasher(Tool(("st-flash",)), _st_flash, "sudo apt install stlink-tools"),
    "pyocd": Flasher(
        Tool(("pyocd",)),
        _pyocd,
        "pip install pyocd",
        advice="pyOCD also needs the part's pack, from pyocd pack install. ",
    ),
    "stm32cubeprogrammer": Flasher(
        Tool(("STM32_Programmer_CLI", *(str(home / _CUBE) for home in _CUBE_HOMES))),
        _cube_programmer,
        "from st.com, with STM32_Programmer_CLI on the PATH",
    ),
}

FLASHER = Option(
    "flasher",
    "The tool that writes the firmware; the first that is installed unless chosen.",
    choices=tuple(_FLASHERS),
    optional=("generate_project", "flash"),
)


def choose(demanded: str | None, preferred: str | None) -> Flasher:
    """The flasher that the user demands; else the board's, or any other that is installed."""
    names = [demanded] if demanded else sorted(_FLASHERS, key=lambda name: name != preferred)
    for name in names:
        if _FLASHERS[name].tool.find():
            return _FLASHERS[name]
    ways = " or ".join(f"{name} ({_FLASHERS[name].how_to_install})" for name in names)
    raise TvmRnnError(f"cannot find a tool to flash the board with. Install {ways}.")
