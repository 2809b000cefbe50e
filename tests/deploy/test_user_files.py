"""Creating and building a project again keeps every file that is the user's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.deploy.archives import M4, sample_inputs, write_archive
from tvm_rnn import TvmRnnError, build_project, create_project, run_project

OLD_RELEASE = Path(__file__).parents[1] / "fixtures/0.1"
BOARDS = {"host": "host", "qemu": M4, "stm32": "nucleo_f401re", "zephyr": "nucleo_f401re"}
MINE = (".git/HEAD", "notes.txt", "src/app.c", "firmware/mine.h", "model/README", "build/log.txt")


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


def create(project, archive, platform="host", **options):
    options = {"project_type": "host_driven", "board": BOARDS[platform], **options}
    create_project(project, archive, platform, project_options=options, force=True)


def files(directory):
    paths = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return {
        str(path.relative_to(directory)): path.readlink()
        if path.is_symlink()
        else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def add_mine(project, names=MINE):
    for name in names:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(name)
    (project / "data").symlink_to(project.parent / "nowhere")
    return {"data": project.parent / "nowhere"} | {name: name.encode() for name in names}


def fresh(directory, archive, *arguments):
    create(directory / "fresh", archive, *arguments)
    return files(directory / "fresh")


@pytest.mark.parametrize("platform", BOARDS)
def test_only_the_generated_files_are_replaced(tmp_path, project, archive, platform):
    create(project, OLD_RELEASE / "model.tar.gz", "qemu", project_type="aot_standalone_demo")
    mine = add_mine(project)
    create(project, archive, platform)
    assert files(project) == fresh(tmp_path, archive, platform) | mine


@pytest.mark.parametrize("is_old", [False, True], ids=["recorded", "release 0.1"])
@pytest.mark.parametrize("name", ["port/port.c", "firmware/binding.c"])
def test_an_edited_file_is_not_overwritten(project, archive, is_old, name):
    if is_old:
        shutil.unpack_archive(OLD_RELEASE / "project.tar.xz", project.parent, filter="data")
    else:
        create(project, archive)
    with (project / name).open("a") as file:
        file.write("/* mine */\n")
    before = files(project.parent)
    with pytest.raises(TvmRnnError, match=f"{name} .* would be overwritten. Move it away"):
        create(project, archive, "qemu")
    assert files(project.parent) == before
    (project / name).rename(project / "mine.c")
    create(project, archive, "qemu")
    assert (project / "mine.c").read_text().endswith("/* mine */\n")


def test_a_file_in_the_way_is_refused_and_an_edited_one_that_is_not_needed_stays(project, archive):
    create(project, archive, project_type="aot_standalone_demo")
    (project / "firmware/demo.h").write_text("mine")
    (project / "firmware/runner.c").write_text("mine too")
    with pytest.raises(TvmRnnError, match=r"runner\.c is not from `tvmc micro create-project`"):
        create(project, archive)
    (project / "firmware/runner.c").unlink()
    create(project, archive)
    assert (project / "firmware/demo.h").read_text() == "mine"
    assert not (project / "firmware/demo.c").exists()


def test_a_project_of_release_0_1_builds_and_is_replaced_like_any_other(tmp_path, project, archive):
    shutil.unpack_archive(OLD_RELEASE / "project.tar.xz", tmp_path, filter="data")
    mine = add_mine(project)
    build_project(project)
    outputs = run_project(project, OLD_RELEASE / "inputs.npz").outputs
    np.testing.assert_equal(outputs, dict(np.load(OLD_RELEASE / "outputs.npz")))
    create(project, archive, "qemu")
    assert files(project) == fresh(tmp_path, archive, "qemu") | mine


def test_the_firmware_of_the_old_model_goes(project, archive):
    create(project, OLD_RELEASE / "model.tar.gz")
    build_project(project)
    mine = add_mine(project)
    build_project(project, force=True)
    create(project, archive)
    assert list(files(project / "build")) == ["log.txt"]
    with pytest.raises(TvmRnnError, match="there is no build"):
        run_project(project)
    build_project(project)
    inputs = sample_inputs(2)
    outputs = run_project(project, inputs, profile=True).outputs
    np.testing.assert_array_equal(outputs["output_0"], inputs["x:0"].cumsum(axis=0))
    assert files(project).items() >= mine.items()


def test_a_build_that_was_made_by_other_means_is_set_aside(project, archive):
    create(project, archive)
    add_mine(project, ["build/options.json", "build/log.txt", "build.old/earlier"])
    built = files(project / "build")
    create(project, archive)
    assert not (project / "build").exists()
    assert files(project / "build.old1") == built
    assert list(files(project / "build.old")) == ["earlier"]


def test_links_stay_links(tmp_path, project, archive):
    (tmp_path / "real").mkdir()
    project.symlink_to("real")
    create(project, archive)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/log.txt").write_text("mine")
    (project / "build").symlink_to(tmp_path / "elsewhere")
    build_project(project)
    assert (tmp_path / "elsewhere/firmware.elf").exists()
    (project / "port/port.c").rename(tmp_path / "port.c")
    (project / "port/port.c").symlink_to(tmp_path / "port.c")

    before = files(tmp_path)
    with pytest.raises(TvmRnnError, match=r"port\.c was edited"):
        create(project, archive, "qemu")
    assert files(tmp_path) == before
    create(project, archive)
    assert all(path.is_symlink() for path in (project, project / "build", project / "port/port.c"))
    assert files(tmp_path / "elsewhere") == {"log.txt": b"mine"}


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_among_the_last_renames_undoes_them(project, archive, monkeypatch, error):
    create(project, OLD_RELEASE / "model.tar.gz")
    add_mine(project, ["build/options.json"])
    before, replace = files(project.parent), Path.replace
    failures = [error]

    def failing(path, target):
        if Path(target).name == "tvm_rnn_project.json" and failures:
            raise failures.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises((TvmRnnError, KeyboardInterrupt)):
        create(project, archive, "qemu")
    assert files(project.parent) == before


def test_it_works_from_inside_the_project_with_files_of_the_project(project, archive, monkeypatch):
    create(project, archive)
    monkeypatch.chdir(project)
    write_archive(Path("next.tar"))
    np.savez("in.npz", gain=[[1, 2, 3]])
    create(Path(), Path("next.tar"), project_type="aot_standalone_demo", demo_input="in.npz")
    assert {"next.tar", "in.npz", "firmware/demo_data.c"} <= files(project).keys()


@pytest.mark.parametrize("text", ["{", json.dumps({"files": {"../model.tar": ""}})])
def test_a_damaged_manifest_is_refused_and_can_be_deleted(project, archive, text):
    create(project, archive)
    (project / "tvm_rnn_project.json").write_text(text)
    with pytest.raises(TvmRnnError, match=r"is damaged .* or delete it"):
        create(project, archive, "qemu")
    (project / "tvm_rnn_project.json").unlink()
    create(project, archive, "qemu")
    assert (project / "plugin/clock.c").exists()
