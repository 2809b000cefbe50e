"""`tvmc micro` and `tvmc run --device micro`, typed as for TVM 0.18."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.deploy.archives import M4, needs_arm, running, sample_inputs, write_archive
from tvm_rnn.cli.main import main
from tvm_rnn.deploy.micro import build_project, create_project, run_project
from tvm_rnn.deploy.platforms import PLATFORMS, template_directory

ON_HOST = "host --project-option project_type=host_driven board=host"


@pytest.fixture
def tvmc(archive, capfd, monkeypatch):
    """Run a command line beside model.tar, check its status, and return what it said."""
    monkeypatch.chdir(archive.parent)

    def run(line, status=0):
        try:
            actual = main(shlex.split(line))
        except SystemExit as usage:
            actual = usage.code
        output, errors = capfd.readouterr()
        assert actual == status, errors
        assert "Traceback" not in errors
        return errors if status else output

    return run


def contents(directory="."):
    paths = (path for path in Path(directory).rglob("*") if "__pycache__" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("platform", "board"), [("host", "host"), pytest.param("qemu", M4, marks=needs_arm)]
)
def test_the_tutorial_with_relative_paths_spaces_and_a_move(tvmc, platform, board):
    options = f"--project-option project_type=host_driven board={board}"
    tvmc(f"micro create 'a b/project' model.tar {platform} {options}")
    tvmc(f"micro build 'a b/project' {platform}")
    Path("a b/project").rename("it moved")
    Path("model.tar").unlink()
    tvmc(f"micro flash 'it moved' {platform}")
    inputs = sample_inputs(2)
    np.savez("in.npz", **inputs)
    text = tvmc("run --device micro 'it moved' -i in.npz -o out.npz --print-time")
    assert f"Execution time on {board}" in text
    np.testing.assert_array_equal(np.load("out.npz")["output_0"], inputs["x:0"].cumsum(axis=0))
    top = tvmc("run --device micro 'it moved' --fill-mode ones --print-top 2")
    assert top == "[[0 1]\n [1 1]]\n"


@pytest.mark.parametrize("layer_hooks", [False, True])
def test_profiling_leaves_the_project_and_the_board_as_they_were(archive, tmp_path, layer_hooks):
    project, steps = tmp_path / "project", []
    options = {"project_type": "host_driven", "board": "host"}
    create_project(project, archive, "host", project_options=options)
    build_project(project, project_options={"layer_hooks": layer_hooks})
    before = contents(project)
    project.chmod(0o555)
    result = run_project(project, profile=True, progress=steps.append)
    project.chmod(0o755)
    assert [layer.calls for layer in result.layers] == [5, 1]
    assert contents(project) == before
    assert steps.count("Flashing host") == (0 if layer_hooks else 2)
    assert steps[-1] == ("Running on host" if layer_hooks else "Flashing host")


def test_force_replaces_a_project_only_with_a_good_one(tvmc):
    Path("project").mkdir()
    tvmc(f"micro create -f project model.tar {ON_HOST}")
    Path("project/notes.txt").write_text("mine")
    write_archive(Path("escapes.tar"), members={"./../outside.c": ""})
    before = contents()
    assert "Add -f" in tvmc(f"micro create project model.tar {ON_HOST}", 4)
    assert "No such file" in tvmc(f"micro create -f project none.tar {ON_HOST}", 4)
    assert "outside the archive" in tvmc(f"micro create -f project escapes.tar {ON_HOST}", 4)
    assert contents() == before
    tvmc(f"micro create-project --force project project/model.tar {ON_HOST}")
    assert contents() == before


def test_force_changes_nothing_but_a_project(tvmc):
    shutil.copytree(template_directory("host"), "template")
    before = contents()
    for target in (".", "template", "model.tar", "none/../template"):
        assert "even -f will not" in tvmc(f"micro create -f {target} model.tar {ON_HOST}", 4)
    assert contents() == before


def test_a_build_is_replaced_only_by_force_and_only_by_a_good_one(tvmc):
    tvmc(f"micro create project model.tar {ON_HOST}")
    for line in ("micro flash project host", "run --device micro project"):
        assert "Run `tvmc micro build project host` first" in tvmc(line, 4)
    tvmc("micro build project host --project-option")
    assert "Add -f" in tvmc("micro build project host", 4)
    Path("project/firmware/mine.c").write_text("not C")
    before = contents()
    assert "mine.c" in tvmc("micro build -f project host", 1)
    assert contents() == before
    Path("project/firmware/mine.c").unlink()
    tvmc("micro build -f project host")


def test_mistakes_get_the_statuses_of_tvm(tvmc):
    tvmc(f"micro create project model.tar {ON_HOST}")
    create, before = "micro create new model.tar", contents()
    for line, status, message in [
        ("micro", 2, "required"),
        (f"{create} arduino", 2, "invalid choice"),
        (f"{create} template", 2, "--template-dir"),
        (f"{create} host", 2, "board=host"),
        (f"{create} host --project-option board=host", 4, "project_type=host_driven|aot"),
        (f"{create} {ON_HOST} project_type=mlperftiny", 4, "Give host_driven or aot"),
        (f"{create} {ON_HOST} board={M4}", 4, "Use the qemu platform"),
        (f"{create} {ON_HOST} verbose=1", 4, "Give true or false"),
        (f"{create} {ON_HOST} timeout_sec=1", 4, "Give it to run"),
        (f"{create} {ON_HOST} colour=red", 4, "unknown project option 'colour'"),
        (f"{create} template --template-dir nowhere", 1, "no Project API server"),
        (f"{create} template --template-dir project", 4, "is a generated project"),
        ("micro build nowhere host", 4, "not a directory"),
        ("micro build project qemu", 4, "platform host, not qemu"),
        (f"micro build {shlex.quote(str(template_directory('host')))} host", 4, "is a template"),
        ("run project", 4, "add --device micro"),
        ("run --device micro model.tar", 4, "not a directory"),
    ]:
        assert message in tvmc(line, status), line
    assert contents() == before


def test_each_step_lists_its_own_options(tvmc):
    create = tvmc("micro create project none.tar qemu --list-options")
    assert "project_type=host_driven|aot_standalone_demo (required)" in create
    assert M4 in create
    assert "layer_hooks" not in create
    assert "layer_hooks=true|false" in tvmc("micro build project qemu -h")
    assert "takes no project options" in tvmc("micro flash project host --list-options")
    tvmc(f"micro create project model.tar {ON_HOST}")
    assert tvmc("run --device micro project --list-options").startswith("timeout_sec=N\n")


@pytest.mark.parametrize("platform", PLATFORMS)
def test_template_dir_prints_a_template(tvmc, platform):
    directory = Path(tvmc(f"micro template-dir {platform}").removesuffix("\n"))
    assert directory.is_absolute()
    assert (directory / "microtvm_api_server.py").is_file()


def test_a_changed_copy_of_a_template_is_a_template(tvmc):
    shutil.copytree(template_directory("host"), "mine")
    Path("mine/port/extra.c").write_text("#error from my copy")
    platform = "template --template-dir mine"
    tvmc(f"micro create project model.tar {platform} {ON_HOST.removeprefix('host')}")
    assert "from my copy" in tvmc(f"micro build project {platform}", 1)


def test_running_a_demo_says_what_to_do(tvmc):
    np.savez("in.npz", gain=[[1, 2, 3]])
    tvmc(
        f"micro create demo model.tar {ON_HOST} project_type=aot_standalone_demo demo_input=in.npz"
    )
    message = tvmc("run --device micro demo", 4)
    assert "infer%" in message
    assert "project_type=host_driven" in message


@needs_arm
def test_a_project_keeps_the_board_of_a_users_file(tvmc):
    write_archive(Path("big.tar"), running("static volatile char arena[1 << 17]; arena[0] = 1;"))
    board = {"extends": M4, "memories": {"RAM": {"length": "64K"}}}
    Path("small.json").write_text(json.dumps({"small": board}))
    platform = f"template --template-dir {shlex.quote(str(template_directory('qemu')))}"
    options = "--project-option project_type=host_driven board=small.json"
    tvmc(f"micro create project big.tar {platform} {options}")
    Path("small.json").unlink()
    assert "more RAM" in tvmc("micro build project qemu", 1)


#: A server that shares nothing with ours, and logs the calls that reach it.
THIRD_PARTY = """
import json, os, pathlib, shutil, sys
here = pathlib.Path(__file__).parent
def option(name, default, required, optional):
    return dict(name=name, type="str", help="-", choices=None, default=default,
                required=required, optional=optional)
replies = os.fdopen(int(sys.argv[4]), "w", 1)
for line in os.fdopen(int(sys.argv[2])):
    request = json.loads(line)
    method, params, reply = request["method"], request["params"], {"result": None}
    if method == "server_info_query":
        reply["result"] = dict(
            platform_name="theirs", is_template=not (here / "model.tar").exists(),
            model_library_format_path=None, protocol_version=1,
            project_options=[option("chip", None, ["generate_project", "build"], None),
                             option("probe", "first", None, ["flash"])])
    elif method == "generate_project":
        shutil.copytree(here, params["project_dir"])
        shutil.copy(params["model_library_format_path"], params["project_dir"] + "/model.tar")
        pathlib.Path(params["project_dir"], "home").write_text(params["project_dir"])
    elif method == "build":
        os.mkdir("build")
        pathlib.Path("build/log").write_text(json.dumps([os.environ["LAUNCHED"], params]))
    else:
        data = {"traceback": "Traceback:\\nOSError: no probe " + params["options"]["probe"]}
        reply = {"error": dict(code=-32000, message="calling method flash", data=data)}
    print(json.dumps(dict(jsonrpc="2.0", id=request["id"], **reply)), file=replies)
"""


def test_a_third_party_template_with_a_launch_script(tvmc):
    template = Path("their template")
    template.mkdir()
    (template / "microtvm_api_server.py").write_text(THIRD_PARTY)
    launcher = template / "launch_microtvm_api_server.sh"
    launcher.write_text(f'#!/bin/sh\nLAUNCHED=yes exec {shlex.quote(sys.executable)} "$@"\n')
    platform = "template --template-dir 'their template'"
    create = f"micro create -f project model.tar {platform} --project-option chip=a"
    assert "Permission denied" in tvmc(create, 1)

    launcher.chmod(0o755)
    tvmc(create)
    Path("project/notes.txt").write_text("mine")
    tvmc(create)
    assert Path("project/notes.txt").read_text() == "mine"
    assert Path("project/home").read_text() == str(Path("project").resolve())
    assert "chip=CHIP" in tvmc(f"micro build project {platform}", 2)
    tvmc(f"micro build project {platform} --project-option chip=b")
    log = json.loads(Path("project/build/log").read_text())
    assert log == ["yes", {"options": {"chip": "b", "probe": "first"}}]
    assert "OSError: no probe first" in tvmc(f"micro flash project {platform}", 1)

    # It fails half-way, with the project's name taken by what it has made so far.
    server = template / "microtvm_api_server.py"
    server.write_text(THIRD_PARTY.replace("shutil.copy(", "sys.exit() or shutil.copy("))
    before = contents()
    assert "stopped during generate_project" in tvmc(create, 1)
    assert contents() == before
