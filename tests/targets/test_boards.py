"""The board table, users' board files, and the firmware on each emulated core."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from tests.deploy.archives import needs_arm, running, write_archive
from tests.project_api.stm32_chips import CHIPS
from tvm_rnn import TvmRnnError, run_archive
from tvm_rnn.cli.main import main
from tvm_rnn.targets.boards import find_board, list_boards, row_of

ROOT = Path(__file__).parents[2]
NUCLEO = {"extends": "nucleo_f401re"}
SMALL = [{"name": "x", "shape": [1], "dtype": "int8", "size": 1, "scale": None, "zero_point": None}]


@pytest.fixture(autouse=True)
def no_users_boards(monkeypatch):
    monkeypatch.delenv("TVM_RNN_BOARDS", raising=False)


def board_file(directory, **boards):
    path = directory / "my boards.json"
    path.write_text(json.dumps(boards))
    return path


def small_archive(directory, source=None, **changes):
    source = source or running("")
    return write_archive(directory / "m.tar", source, inputs=SMALL, outputs=SMALL, **changes)


def test_the_command_and_the_manual_list_every_board(capsys):
    main(["boards", "--json"])
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)}
    assert (rows["nucleo_f746zg"]["flash"], rows["nucleo_f746zg"]["ram"]) == (1 << 20, 256 << 10)
    main(["boards"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == list(rows)
    manual = (ROOT / "docs/boards.md").read_text()
    assert [name for name in rows if f"`{name}`" not in manual] == []


def test_the_manuals_board_file(tmp_path):
    example = re.search(r"```json(.*?)```", (ROOT / "docs/boards.md").read_text(), re.S)[1]
    board = find_board(board_file(tmp_path, **json.loads(example)))
    assert (board.cpu, board.flash, board.ram) == ("cortex-m4", 256 << 10, 64 << 10)


def test_the_stock_table_passes_as_a_users_file(tmp_path):
    stock = {board.name: board for board in list_boards()}
    table = json.loads((ROOT / "tvm_rnn/targets/boards.json").read_text())
    path = board_file(tmp_path, **{f"my_{name}": row for name, row in table.items()})
    for name, board in stock.items():
        assert row_of(find_board(f"{path}:my_{name}")) == row_of(board)


def test_boards_on_the_zephyr_platform():
    assert find_board("mps2-an386", "zephyr") == find_board("mps2/an386")
    nucleo = find_board("nucleo_f401re", "zephyr")
    assert (nucleo.platform, nucleo.cpu) == ("zephyr", "cortex-m4")
    other = find_board("nrf52840dk@1.0/nrf52840", "zephyr")
    assert (other.zephyr, other.cpu, other.ram) == ("nrf52840dk@1.0/nrf52840", None, None)
    with pytest.raises(TvmRnnError, match="unknown board"):
        find_board("a; b", "zephyr")
    with pytest.raises(TvmRnnError, match="Use the stm32 platform"):
        find_board("netduinoplus2", "zephyr")


def test_a_core_without_its_fpu_gets_portable_code():
    names = ("mps2-an500", "mps2/an500", "microbit")
    assert [find_board(name).target_cpu for name in names] == ["cortex-m7", None, "cortex-m0"]


def test_listed_files_add_boards(tmp_path, monkeypatch):
    budget = {"extends": "first", "platform": None, "clock_hz": 48e6}
    path = board_file(tmp_path, first=NUCLEO, second=budget)
    with pytest.raises(TvmRnnError, match=r"defines first, second\. Choose one"):
        find_board(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TVM_RNN_BOARDS", path.name + os.pathsep)
    second = list_boards()[-1]
    assert (second.name, second.clock_hz) == ("second", 48_000_000)
    assert find_board("second") == find_board(second.spec) == second
    with pytest.raises(TvmRnnError, match="has no platform"):
        run_archive(small_archive(tmp_path), board="second")
    board_file(tmp_path, microbit=NUCLEO)
    with pytest.raises(TvmRnnError, match="already in the stock table"):
        list_boards()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extends": "nucleo"}, 'extends is "nucleo"'),
        ({"extends": ["host"]}, "extends is"),
        ({"mhz": 84}, "unknown field 'mhz'"),
        ({"platform": "../host"}, "platform is"),
        ({"cpu": "cortex-m4 -O0"}, "cpu is .* cortex-m0, "),
        ({"cpu": "cortex-m3"}, "the fpu of a cortex-m3"),
        ({"clock_hz": 84}, "number of hertz"),
        ({"clock_hz": "84 MHz"}, "number of hertz"),
        ({"clock_hz": True}, "number of hertz"),
        ({"memories": {"RAM": {"size": "1K"}}}, r"memories\.RAM has the unknown field 'size'"),
        ({"part": None}, "lacks part"),
        ({"part": "STM32F401RE\n"}, "part is"),
        ({"qemu": "microbit,help"}, "qemu is"),
        ({"zephyr": "a;b"}, "zephyr is"),
        ({"flasher": "true"}, "flasher is"),
        ({"console": "USART2"}, "console is .* object"),
        ({"console": {"tx": "PA16"}}, r"console\.tx is"),
        ({"memories": {"RAM": None}}, "memories lacks RAM"),
        ({"memories": {"RAM": {"length": "96K }"}}}, r"RAM\.length is"),
        ({"memories": {"RAM": {"length": 96}}}, "at least 1K"),
        ({"memories": {"RAM": {"length": "4096M"}}}, "address space"),
        ({"memories": {"RAM": {"origin": "0x20000002"}}}, "multiple of 8"),
        ({"memories": {"RAM": {"origin": "0x08000400"}}}, "FLASH and RAM overlap"),
        ({"memories": {"CCM": {"length": "1K"}}}, r"memories\.CCM lacks origin"),
        ({"memories": {"a b": {"origin": 0, "length": "1K"}}}, "a name in memories"),
    ],
)
def test_a_bad_field_is_named(tmp_path, change, message):
    with pytest.raises(TvmRnnError, match=rf"my boards\.json: board 'mine': .*{message}"):
        find_board(board_file(tmp_path, mine=NUCLEO | change))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read"),
        ("{", "not valid JSON.* line 1"),
        ('{"a": {}, "a": {}}', "'a' is given twice"),
        ("[]", "not a board file"),
        (json.dumps(NUCLEO), "under its name"),
        (json.dumps({"a b": NUCLEO}), "its name is"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    path = tmp_path / "board.json"
    if text:
        path.write_text(text)
    with pytest.raises(TvmRnnError, match=message):
        find_board(path)


def test_kernels_of_a_larger_core_are_refused(tmp_path):
    with pytest.raises(TvmRnnError, match="'dsp' kernels, which microbit cannot run"):
        run_archive(small_archive(tmp_path, isa="dsp"), board="microbit")


@needs_arm
@pytest.mark.parametrize(
    ("board", "model"),
    [
        ("microbit", "kws_lstm_int8"),
        ("mps2-an385", "stream_gru_f32"),
        ("mps2-an500", "stream_gru_f32"),
        ("mps2-an505", "kws_lstm_int8"),
    ],
)
def test_each_core_agrees_with_the_host(tmp_path, board, model):
    archive = tmp_path / "model.tar"
    main(
        [
            "compile",
            f"{ROOT}/benchmarks/models/{model}.tflite",
            "--board",
            board,
            "-o",
            str(archive),
        ]
    )
    expected, actual = (run_archive(archive, board=name).outputs for name in ("host", board))
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=1e-5)


@needs_arm
def test_a_model_too_large_for_a_users_board(tmp_path):
    path = board_file(tmp_path, tiny={"extends": "microbit", "memories": {"RAM": {"length": "4K"}}})
    archive = small_archive(tmp_path, running("big[0]++;", "volatile char big[3000];"))
    with pytest.raises(TvmRnnError, match=r"\d bytes more RAM than tiny has"):
        run_archive(archive, board=str(path))


@needs_arm
@pytest.mark.parametrize("board", ["microbit", "mps2-an505"])
def test_a_hard_fault_is_located(tmp_path, board):
    with pytest.raises(TvmRnnError, match=r"hard fault .*at 0x[0-9a-f]{8} in tvmgen_toy_run"):
        run_archive(small_archive(tmp_path, running("__builtin_trap();")), board=board)


@needs_arm
@pytest.mark.parametrize(
    ("base", "origin"),
    [("microbit", "0x20000000"), ("mps2-an500", "0x20010000"), ("mps2-an505", "0x38010000")],
)
def test_an_overflow_that_skips_the_end_of_the_stack(tmp_path, base, origin):
    """Except on the micro:bit, the write lands in memory that exists."""
    row = {"extends": base, "memories": {"RAM": {"origin": origin, "length": "16K"}}}
    source = running("volatile char frame[20000]; frame[0] = 1; (void)frame[0];")
    with pytest.raises(TvmRnnError, match=r"overflowed the stack of 1[45],\d+ bytes"):
        run_archive(small_archive(tmp_path, source), board=str(board_file(tmp_path, mine=row)))


def test_no_board_is_listed_faster_than_its_firmware_runs():
    for name, (_, fastest_mhz) in CHIPS.items():
        assert find_board(name).clock_hz <= fastest_mhz * 10**6, name
