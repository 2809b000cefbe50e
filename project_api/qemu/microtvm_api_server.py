"""Project API server for Cortex-M machines emulated by QEMU."""

import os
import sys
from pathlib import Path
from typing import Any

# A generated project has its own copy of `api_server`; the templates share one.
if Path(__file__).with_name("api_server").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parent))
else:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from api_server import arm, costs, tools
from api_server.build import FIRMWARE, Build
from api_server.main import main
from api_server.project import Project
from api_server.transport import ProcessTransport
from tvm_rnn.targets.boards import list_boards
from tvm_rnn.targets.cpus import find_cpu

PLUGIN = "build/clock.so"
COSTS = "build/costs.bin"
PLUGIN_ARGUMENTS = "build/clock_arguments.txt"


class QemuProject(Project):
    platform = "qemu"

    def board_names(self) -> tuple[str, ...]:
        return tuple(board.name for board in list_boards() if board.on_qemu)

    def build_firmware(self, build: Build) -> None:
        tools.require(*arm.needed_tools(build), tools.OBJDUMP, tools.QEMU, tools.HOST_CC)
        cycle_model = find_cpu(build.board.cpu).cycle_model
        unit = "PORT_CYCLES" if cycle_model else "PORT_INSTRUCTIONS"
        # Long frames are faster, but two of them are kept in RAM.
        payload = 4096 if (build.board.ram or 0) >= 1 << 20 else 256
        # Cycles say how long a board takes only if they include its flash's.
        clock_hz = build.board.clock_hz if build.board.slow_flash else None
        macros = {"PORT_UNIT": unit, "PORT_CLOCK_HZ": clock_hz or 0, "LINK_MAX_PAYLOAD": payload}
        arm.build_image(build, [f"-D{name}={value}" for name, value in macros.items()])

        objdump = [tools.OBJDUMP.path(), *costs.objdump_flags(cycle_model), FIRMWARE]
        listing = costs.disassemble(build.run(objdump))
        (self.directory / COSTS).write_bytes(costs.cost_table(listing, cycle_model))
        # An application's own work leaves nothing of the model in the caches between invocations.
        sample, cold = (
            listing.symbols.get(name, 0) for name in ("port_sample_clock", "binding_run")
        )
        counted = costs.counting_arguments(cycle_model, build.board)
        (self.directory / PLUGIN_ARGUMENTS).write_text(f"sample={sample},cold={cold},{counted}")
        plugin = costs.plugin_build_arguments(
            Path("plugin"), build.run([tools.QEMU.path(), "--version"])
        )
        build.run([tools.HOST_CC.path(), *build.flags, *plugin, "-o", PLUGIN])

    def connect(self, options: dict[str, Any]) -> ProcessTransport:
        arguments = (self.directory / PLUGIN_ARGUMENTS).read_text()
        command = [tools.QEMU.path(), "-M", str(self.board.qemu), "-kernel", FIRMWARE]
        command += ["-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
        # The clock is a pipe inside QEMU, from the plugin to the firmware.
        clock = firmware_end, plugin_end = os.pipe()
        command += ["-semihosting-config", f"enable=on,target=native,arg=/dev/fd/{firmware_end}"]
        command += ["-plugin", f"{PLUGIN},costs={COSTS},{arguments},fd={plugin_end}"]
        try:
            return ProcessTransport(command, self.directory, pass_fds=clock)
        finally:
            os.close(firmware_end)
            os.close(plugin_end)


if __name__ == "__main__":
    main(QemuProject(Path(__file__).resolve().parent))
