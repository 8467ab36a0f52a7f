"""Assigns each tensor and scratch buffer an offset in one arena."""

from typing import NamedTuple

from edgenas.backends.c.program import Tensor
from edgenas.backends.c.schedule import Call, round_up

# Word copies may read this far past the end of a tensor.
_OVERREAD_BYTES = 4


class MemoryPlan(NamedTuple):
    # By tensor, or for a scratch buffer by the index of its call. The front end's index is -1.
    offsets: dict[Tensor | int, int]
    arena_bytes: int


class _Buffer(NamedTuple):
    key: Tensor | int
    size: int
    first_call: int
    last_call: int


def plan_memory(features: Tensor, calls: list[Call], frontend_scratch_bytes: int) -> MemoryPlan:
    last_reads = {tensor: index for index, call in enumerate(calls) for tensor in call.inputs}

    def make_buffer(tensor: Tensor, index: int) -> _Buffer:
        return _Buffer(tensor, round_up(tensor.byte_count, 4), index, last_reads.get(tensor, len(calls)))

    # The buffers of a group share one offset: each overwrites the one before it.
    group_of = {features: [make_buffer(features, -1)]}
    groups = [group_of[features], [_Buffer(-1, round_up(frontend_scratch_bytes, 4), -1, -1)]]
    for index, call in enumerate(calls):
        free = [each for each in call.list_overwritable_inputs() if last_reads[each] == index]
        if not free:
            groups.append([])
        group_of[call.output] = group_of[free[0]] if free else groups[-1]
        group_of[call.output].append(make_buffer(call.output, index))
        if size := call.scratch_bytes:
            groups.append([_Buffer(index, round_up(size, 4), index, index)])
    by_size = sorted(groups, key=lambda group: -max(buffer.size for buffer in group))
    return min(_place_first_fit(by_size), _place_first_fit(groups), key=lambda plan: plan.arena_bytes)


def _place_first_fit(groups: list[list[_Buffer]]) -> MemoryPlan:
    placed: list[tuple[int, _Buffer]] = []
    for group in groups:
        # The open intervals in which the group's offset may not lie.
        conflicts = sorted(
            (start - buffer.size, start + other.size)
            for buffer in group
            for start, other in placed
            if other.first_call <= buffer.last_call and buffer.first_call <= other.last_call
        )
        offset = 0
        for low, high in conflicts:
            if low < offset < high:
                offset = high
        placed += [(offset, buffer) for buffer in group]
    end = max(offset + buffer.size for offset, buffer in placed)
    return MemoryPlan({buffer.key: offset for offset, buffer in placed}, end + _OVERREAD_BYTES)
