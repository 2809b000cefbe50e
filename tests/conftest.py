import pytest

from tests.deploy.archives import write_archive
from tvm_rnn.cli import progress
from tvm_rnn.driver import passes
from tvm_rnn.ir.verifier import InvalidGraphError, verify


@pytest.fixture
def archive(tmp_path):
    """A small hand-written model with state."""
    return write_archive(tmp_path / "model.tar")


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch: pytest.MonkeyPatch) -> None:
    """What a command prints must not depend on how busy the machine is."""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)


@pytest.fixture(autouse=True, scope="session")
def verified_passes():
    """In this process, the graph is checked before the first pass and after each."""
    unverified = passes.run_in_order

    def check(unit, culprit):
        try:
            verify(unit.model)
        except InvalidGraphError as error:
            raise InvalidGraphError(f"after {culprit}: {error}") from error
        return unit

    def run_in_order(chosen, unit):
        check(unit, "the import")
        for each in chosen:
            unit = check(unverified([each], unit), each.__name__)
        return unit

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "run_in_order", run_in_order)
        yield
