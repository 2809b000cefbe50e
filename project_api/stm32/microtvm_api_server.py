"""Project API server for bare-metal STM32 boards."""

import sys
from pathlib import Path
from typing import Any

# A generated project has its own copy of `api_server`; the templates share one.
if Path(__file__).with_name("api_server").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parent))
else:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from api_server import arm, flashers, serial_port, tools
from api_server.build import FIRMWARE, Build
from api_server.main import main
from api_server.project import Project
from api_server.pty_emulator import PtyEmulator
from api_server.stm32.header import ICOUNT_SHIFT, board_header
from api_server.stm32.parts import find_part
from api_server.transport import Transport
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.targets.boards import Board

_EMULATOR_START_SECONDS = 20
#: Flash with ECC is written a whole word at a time: 8 bytes on the G0, 16 on the U5, 32 on the H7.
_MAX_FLASH_WORD = 32


class Stm32Project(Project):
    platform = "stm32"
    retry_sec, handshake_sec = 0.25, 5.0
    platform_options = (flashers.FLASHER, serial_port.SERIAL_NUMBER, serial_port.PORT)

    def write_files(
        self, project: Path, settings: dict[str, Any], board: Board, workspace_bytes: int
    ) -> None:
        _refuse_probe_if_emulated(board, settings)
        (project / "port/board.h").write_text(board_header(board))

    def build_firmware(self, build: Build) -> None:
        tools.require(*arm.needed_tools(build), tools.OBJCOPY)
        arm.build_image(build, [])
        build.run([tools.OBJCOPY.path(), "-O", "binary", FIRMWARE, flashers.BINARY])
        with (build.directory / flashers.BINARY).open("ab") as binary:
            binary.write(b"\xff" * (-binary.tell() % _MAX_FLASH_WORD))

    def load_firmware(self, options: dict[str, Any]) -> None:
        board = self.board
        _refuse_probe_if_emulated(board, options)
        if board.qemu:
            return
        assert board.part
        job = flashers.Job(
            address=board.memories["FLASH"]["origin"],
            part=board.part,
            openocd_target=find_part(board).family.openocd_target,
            serial_number=serial_port.find_probe(options["port"], options["serial_number"]),
        )
        flasher = flashers.choose(options["flasher"], board.flasher)
        flasher.write(job, self.directory, verbose=options["verbose"])

    def connect(self, options: dict[str, Any]) -> Transport:
        board = self.board
        _refuse_probe_if_emulated(board, options)
        if board.qemu and not options["port"]:
            return self._emulate(board)
        port = serial_port.find_port(options["port"], options["serial_number"])
        return serial_port.SerialTransport(port)

    def _emulate(self, board: Board) -> PtyEmulator:
        assert board.qemu
        command = [tools.QEMU.path(), "-M", board.qemu, "-kernel", FIRMWARE]
        command += ["-display", "none", "-monitor", "none", "-icount", f"shift={ICOUNT_SHIFT}"]
        emulator = PtyEmulator(command, self.directory, int(board.console["uart"][-1]) - 1)
        # What is sent before the firmware's first byte would be lost, and cost a retry.
        try:
            emulator.read(1, _EMULATOR_START_SECONDS)
        except BaseException:
            emulator.close()
            raise
        return emulator


def _refuse_probe_if_emulated(board: Board, options: dict[str, Any]) -> None:
    for name in ("flasher", "serial_number"):
        if board.qemu and options.get(name):
            raise TvmRnnError(
                f"{board.name} is emulated, so it has no {name}. Leave that project option out."
            )


if __name__ == "__main__":
    main(Stm32Project(Path(__file__).resolve().parent))
