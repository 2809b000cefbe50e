"""What the matrix products of one step can share, where it has several, as a joined GRU does."""

from collections.abc import Sequence
from dataclasses import replace

from tvm_rnn.ir.dtypes import INT32
from tvm_rnn.lower.schedule.program import Buffer, Loop, Matvec, Pass, Ref, Task, all_work, redirect

#: With a pointer to more buffers of sums than this, a pass runs out of registers.
_MAX_SUM_POINTERS = 2


def share_pointers(tasks: Sequence[Task]) -> None:
    """Lay a pass's integer sums end to end. They are all in memory at once anyway."""
    works, places = [work for work, _ in all_work(tasks)], dict[Buffer, tuple[Buffer, int]]()
    for reader in (work for work in works if isinstance(work, Pass)):
        read = dict.fromkeys(ref.buffer for refs in reader.sums.values() for ref in refs)
        sums = [x for x in read if (x.role, x.dtype, x.ring) == ("sums", INT32, None)]
        if len(sums) > _MAX_SUM_POINTERS and places.keys().isdisjoint(sums):
            whole = Buffer("workspace", INT32, 0, "sums")
            for buffer in sums:
                places[buffer] = whole, whole.count
                whole.count += buffer.count

    def moved(ref: Ref) -> Ref:
        buffer, start = places.get(ref.buffer, (ref.buffer, 0))
        return Ref(buffer, replace(ref.layout, offset=ref.layout.offset + start))

    for work in works if places else ():
        redirect(work, moved)


def share_staging(tasks: Sequence[Task]) -> None:
    """Widen a vector once, where one matrix reads all of it and later ones a part."""
    valid: list[Matvec] = []  # whose widened vector is still that in memory
    for task in tasks:
        if isinstance(task, Loop):
            share_staging(task.body)
            valid = []
            continue
        if isinstance(task, Matvec) and _widens_one_vector(task):
            if part := next(filter(None, (_part_of(whole, task) for whole in valid)), None):
                task.x, task.staged = part, None
            elif not task.starts_at_zero:  # or else a first trip skips it
                valid = [task]
        written = [ref.buffer for ref in task.written()]
        # The caller may give an output the memory of an input.
        is_unsafe = any(buffer.region == "output" for buffer in written)
        valid = [] if is_unsafe else [each for each in valid if each.x.buffer not in written]


def _widens_one_vector(task: Matvec) -> bool:
    variant, layout = task.calls[0].kernel.variant, task.x.layout
    is_one = layout.size == layout.shape[-1] and not layout.step
    return task.staged is not None and variant.staged and variant.vectors == 1 and is_one


def _part_of(whole: Matvec, task: Matvec) -> Ref | None:
    """The padding of the part may hold anything, since its weights are zero."""
    assert whole.staged and task.staged
    start = task.x.layout.offset - whole.x.layout.offset
    if (
        task.x.buffer is whole.x.buffer
        and start % 2 == 0  # kernels load whole words
        and 0 <= start <= whole.x.layout.size - task.x.layout.size
        and start + task.staged.layout.size <= whole.staged.layout.size
    ):
        return Ref(whole.staged.buffer, replace(task.x.layout, offset=start))
    return None
