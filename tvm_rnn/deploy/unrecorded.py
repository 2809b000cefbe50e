"""Tell the generated files of a project that has no manifest: one of release 0.1 or another client.

Its own archive and settings generate it again, and what comes out the same is not the user's.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tvm_rnn.deploy.client import start_server
from tvm_rnn.deploy.platforms import PLATFORMS, template_directory
from tvm_rnn.deploy.replacement import SETTINGS, files_in, read_record
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import scratch_path
from tvm_rnn.support.generated import digest

#: The files that the templates of release 0.1 copied into a project, as `sha256sum` lists them.
_RELEASED = Path(__file__).with_name("templates-0.1.sha256")


def infer_manifest(project: Path, template: Path, options: Mapping[str, object]) -> dict[str, str]:
    """`template` and `options` stand in for those that the project does not name."""
    if not (project / "model.tar").is_file():
        return {}
    found = {name: digest(project / name) for name in ("model.tar", SETTINGS)}
    if template in map(template_directory, PLATFORMS):
        with contextlib.suppress(TvmRnnError), start_server(project) as server:
            template = template_directory(server.info.platform)
    with contextlib.suppress(TvmRnnError), scratch_path() as again:
        with start_server(template) as server:
            names = {option.name for option in server.info.options}
            known = {**options, **_settings(project)}
            server.generate(project / "model.tar", again, {k: known[k] for k in names & {*known}})
        found = {name: digest(path) for name, path in files_in(again).items()} | found
    for line in _RELEASED.read_text().splitlines():
        released, name = line.split()
        if digest(project / name) == released:
            found[name] = released
    return found


def _settings(project: Path) -> dict[str, Any]:
    """Without the files that are gone, and with the project's own copy of its board."""
    if not (settings := read_record(project / SETTINGS)):
        return {}
    for name in ("demo_input", "extra_files_tar"):
        if not Path(str(settings.get(name))).is_file():
            settings[name] = None
    return settings | {"board": str(project / "board.json")}
