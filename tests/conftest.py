import pytest

from tests.deploy.archives import write_archive
from tvm_rnn.cli import progress


@pytest.fixture
def archive(tmp_path):
    """A small hand-written model with state."""
    return write_archive(tmp_path / "model.tar")


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch: pytest.MonkeyPatch) -> None:
    """What a command prints must not depend on how busy the machine is."""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
