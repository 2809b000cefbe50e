"""Project API server that runs the firmware as a process on this machine."""

import sys
from pathlib import Path
from typing import Any

# A generated project has its own copy of `api_server`; the templates share one.
if Path(__file__).with_name("api_server").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parent))
else:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from api_server import tools
from api_server.build import FIRMWARE, Build
from api_server.main import main
from api_server.project import Project
from api_server.transport import ProcessTransport


class HostProject(Project):
    platform = "host"

    def build_firmware(self, build: Build) -> None:
        compiler = (tools.CLANG if build.uses_clang else tools.HOST_CC).path()
        objects = build.compile_firmware([compiler, "-DLINK_MAX_PAYLOAD=4096"])
        objects += build.compile_model([compiler])
        build.run([compiler, *objects, "-lm", "-o", FIRMWARE])

    def connect(self, options: dict[str, Any]) -> ProcessTransport:
        return ProcessTransport([str(self.directory / FIRMWARE)], self.directory)


if __name__ == "__main__":
    main(HostProject(Path(__file__).resolve().parent))
