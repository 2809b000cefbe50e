"""The emulator's flash and pipes, against counts by hand from the rules in the manual."""

import pytest

from tests.deploy.archives import needs_arm, running, write_archive
from tvm_rnn import run_archive
from tvm_rnn.deploy.display import format_profile

TRIPS = 100


def cycles_per_trip(directory, board, bodies):
    """From the difference between two numbers of trips, which leaves the rest out."""
    loops = [(body, trips) for body in bodies for trips in (TRIPS, 2 * TRIPS)]
    source = "".join(
        f'__asm__ volatile("movs r0, #{i}; bl tvmgen_toy_layer_begin; movw r0, #{trips};'
        f"movw r1, #{i * 0x2000}; mov r2, sp; {loop}; movs r0, #{i}; bl tvmgen_toy_layer_end"
        '" ::: "r0", "r1", "r2", "r3", "lr", "memory");'
        for i, (loop, trips) in enumerate(loops)
    )
    layers = [{"name": str(i), "kind": "asm"} for i in range(len(loops))]
    archive = write_archive(directory / "m.tar", running(source), layers=layers)
    result = run_archive(archive, board=board, platform="qemu", profile=True)
    costs = [layer.cost for layer in result.layers]
    return [(b - a) / TRIPS for a, b in zip(costs[::2], costs[1::2], strict=True)], result


def counted(body):
    return f".p2align 5; 1: {body}; subs.w r0, #1; bne.w 1b"


@needs_arm
@pytest.mark.parametrize(
    ("board", "waits", "row"), [("nucleo_l476rg", 4, 8), ("olimex_stm32_h405", 5, 16)]
)
def test_the_core_waits_for_the_flash(tmp_path, board, waits, row):
    bodies = {
        # A loop within the cache, and loads of RAM or of one row, never wait.
        ".rept 200; add.w r3, #1; .endr": 200 + 4,
        "ldr r3, [r2]; adds r3, #1; ldr r3, [r1]": 2 + 1 + 2 + 4,
        # Weights wait once for each row.
        "ldr r3, [r1], #4": 2 + 4 + waits * 4 / row,
        # A loop beyond the cache runs at the pace of the flash.
        ".rept 510; add.w r3, #1; .endr": 2048 / row * (waits + 1),
    }
    found, result = cycles_per_trip(tmp_path, board, map(counted, bodies))
    # What lies around a loop moves a little with its alignment.
    assert found[:-1] == pytest.approx(list(bodies.values())[:-1], abs=0.2)
    assert found[-1] == pytest.approx(list(bodies.values())[-1], rel=0.01)
    assert (result.unit, result.emulated) == ("cycles", True)
    assert "emulated" in (text := format_profile(result)) and " ms " in text


@needs_arm
def test_helium_overlaps_only_different_pipes(tmp_path):
    load, multiply = "vldrw.u32 q0, [r2]", "vmul.i32 q1, q2, q2"
    bodies = {
        f".rept 8; {load}; .endr": 16,
        f".rept 8; {multiply}; {load}; .endr": 16,
        f".rept 8; {multiply}; vmul.i32 q3, q2, q2; .endr": 32,
        ".rept 4; vldrw.u32 q0, [r2, q3]; .endr": 16,
    }
    loops = [f"vmov.i32 q3, #0; dls lr, r0; 1: {body}; le lr, 1b" for body in bodies]
    found, result = cycles_per_trip(tmp_path, "mps3-an547", loops)
    assert (found, result.unit) == (list(bodies.values()), "cycles")
