"""Project API server for Cortex-M machines emulated by QEMU."""

import os
import re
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
from tvm_rnn.targets.cpus import find_cpu

PLUGIN = "build/clock.so"
COSTS = "build/costs.bin"
SAMPLE_ADDRESS = "build/sample_address.txt"


class QemuProject(Project):
    platform = "qemu"

    def build_firmware(self, build: Build) -> None:
        tools.require(*arm.needed_tools(build), tools.OBJDUMP, tools.QEMU, tools.HOST_CC)
        cycle_model = find_cpu(build.board.cpu).cycle_model
        unit = "PORT_CYCLES" if cycle_model else "PORT_INSTRUCTIONS"
        # Long frames are faster, but two of them are kept in RAM.
        payload = 4096 if (build.board.ram or 0) >= 1 << 20 else 256
        arm.build_image(build, [f"-DPORT_UNIT={unit}", f"-DLINK_MAX_PAYLOAD={payload}"])

        listing = costs.disassemble(build.run([tools.OBJDUMP.path(), "-dz", FIRMWARE]))
        (self.directory / COSTS).write_bytes(costs.cost_table(listing, cycle_model))
        (self.directory / SAMPLE_ADDRESS).write_text(str(listing.symbols["port_sample_clock"]))
        self._build_plugin(build)

    def _build_plugin(self, build: Build) -> None:
        release = re.search(r"version (\d+)", build.run([tools.QEMU.path(), "--version"]))
        # QEMU 9 refuses plugins that declare version 1, though the calls used are the same.
        version = 1 if release and int(release[1]) < 9 else 2
        flags = [*build.flags, "-shared", "-fPIC", f"-DPLUGIN_VERSION={version}"]
        build.run([tools.HOST_CC.path(), *flags, "plugin/clock.c", "-o", PLUGIN])

    def connect(self, options: dict[str, Any]) -> ProcessTransport:
        sample = (self.directory / SAMPLE_ADDRESS).read_text()
        command = [tools.QEMU.path(), "-M", str(self.board.qemu), "-kernel", FIRMWARE]
        command += ["-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
        # The clock is a pipe inside QEMU, from the plugin to the firmware.
        clock = firmware_end, plugin_end = os.pipe()
        command += ["-semihosting-config", f"enable=on,target=native,arg=/dev/fd/{firmware_end}"]
        command += ["-plugin", f"{PLUGIN},costs={COSTS},sample={sample},fd={plugin_end}"]
        try:
            return ProcessTransport(command, self.directory, pass_fds=clock)
        finally:
            os.close(firmware_end)
            os.close(plugin_end)


if __name__ == "__main__":
    main(QemuProject(Path(__file__).resolve().parent))
