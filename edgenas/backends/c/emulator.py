"""Runs compiled firmware in Unicorn, and counts its instructions, cycles and memory."""

from collections import Counter
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

import capstone
import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

from edgenas.backends.c.processors import PROCESSORS, WAIT_STATE_FACTOR
from edgenas.backends.c.schedule import round_up
from edgenas.errors import CheckFailed
from edgenas.tasks.base import Task

_PAGE = 4096
_RETURN_ADDRESS = 0x100
# The stack grows down from here. The caller's output and input lie above.
_STACK_TOP, _STACK_BYTES = 0x3001_0000, 0x1_0000
_FILL = b"\xa5"
_TIMEOUT_MICROSECONDS = 600_000_000


class CallCost(NamedTuple):
    function: str
    instruction_count: int
    cycle_count: float


class Profile(NamedTuple):
    # One for each call of a function whose name starts with run_, in order.
    calls: list[CallCost]
    stack_bytes: int

    @property
    def instruction_count(self) -> int:
        return sum(call.instruction_count for call in self.calls)

    @property
    def cycle_count(self) -> float:
        return sum(call.cycle_count for call in self.calls)


class Emulator:
    def __init__(self, firmware: bytes, cpu: str) -> None:
        self._processor, elf = PROCESSORS[cpu], ELFFile(BytesIO(firmware))
        sections: dict[str, Any] = {section.name: section for section in elf.iter_sections()}
        self._code, self._data = sections[".text"], sections[".bss"]
        self.flash_bytes: int = self._code["sh_size"]
        self.static_ram_bytes: int = self._data["sh_size"]
        symbols = sections[".symtab"].iter_symbols()
        self._functions = {
            symbol["st_value"] & ~1: symbol.name
            for symbol in symbols
            if symbol["st_info"]["type"] == "STT_FUNC"
        }
        self._entry = elf["e_entry"]

    def run(self, inputs: np.ndarray, task: Task) -> np.ndarray:
        """Return what model_run_inference writes for each input."""
        return np.stack([self._call(self._create_machine(row, task), row, task) for row in inputs])

    def profile(self, row: np.ndarray, task: Task) -> Profile:
        machine = self._create_machine(row, task)
        starts = {address: name for address, name in self._functions.items() if name.startswith("run_")}
        # Executions by block address, block size, and whether a taken branch led there.
        counts = Counter[tuple[int, int, bool]]()
        calls, next_address = list[tuple[str, Counter]](), 0

        def count_block(_: unicorn.Uc, address: int, size: int, __: object) -> None:
            nonlocal counts, next_address
            if address in starts:
                counts = Counter() if calls else counts
                calls.append((starts[address], counts))
            counts[address, size, address != next_address] += 1
            next_address = address + size

        @cache
        def time_block(address: int, size: int, is_branch_target: bool) -> np.ndarray:
            instruction_count, cycles = self._time_code(bytes(machine.mem_read(address, size)))
            return np.array(
                [instruction_count, cycles + is_branch_target * self._processor.cycles.taken_branch]
            )

        machine.hook_add(unicorn.UC_HOOK_BLOCK, count_block)
        self._call(machine, row, task)
        costs = []
        for name, blocks in calls:
            instruction_count, cycles = np.sum(
                [count * time_block(*key) for key, count in blocks.items()], axis=0
            )
            costs.append(CallCost(name, int(instruction_count), float(cycles) * WAIT_STATE_FACTOR))
        stack = bytes(machine.mem_read(_STACK_TOP - _STACK_BYTES, _STACK_BYTES))
        return Profile(costs, round_up(len(stack.lstrip(_FILL)), 8))

    def _create_machine(self, row: np.ndarray, task: Task) -> unicorn.Uc:
        machine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        machine.ctl_set_cpu_model(getattr(arm_const, f"UC_CPU_ARM_{self._processor.unicorn_model}"))
        code_end = round_up(self._code["sh_addr"] + self.flash_bytes, _PAGE)
        machine.mem_map(0, code_end, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        machine.mem_write(self._code["sh_addr"], self._code.data())
        caller_bytes = _STACK_BYTES + 8 * task.outputs + row.nbytes
        for start, size in (
            (self._data["sh_addr"], self.static_ram_bytes),
            (_STACK_TOP - _STACK_BYTES, caller_bytes),
        ):
            machine.mem_map(start, round_up(size, _PAGE), unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
            machine.mem_write(start, _FILL * size)
        return machine

    def _call(self, machine: unicorn.Uc, row: np.ndarray, task: Task) -> np.ndarray:
        input_address = _STACK_TOP + 8 * task.outputs
        machine.mem_write(input_address, row.tobytes())
        machine.reg_write(arm_const.UC_ARM_REG_R0, input_address)
        machine.reg_write(arm_const.UC_ARM_REG_R1, _STACK_TOP)
        machine.reg_write(arm_const.UC_ARM_REG_SP, _STACK_TOP)
        machine.reg_write(arm_const.UC_ARM_REG_LR, _RETURN_ADDRESS | 1)
        try:
            machine.emu_start(self._entry | 1, _RETURN_ADDRESS, timeout=_TIMEOUT_MICROSECONDS)
        except unicorn.UcError as error:
            raise CheckFailed(f"The emulated model faulted: {error}") from None
        if machine.reg_read(arm_const.UC_ARM_REG_PC) != _RETURN_ADDRESS:
            raise CheckFailed(f"The emulated model did not return in {_TIMEOUT_MICROSECONDS / 1e6:g} s")
        return np.frombuffer(machine.mem_read(_STACK_TOP, 8 * task.outputs), task.output_dtype, task.outputs)

    def _time_code(self, code: bytes) -> tuple[int, float]:
        """Return the number of instructions in straight-line `code`, and their cycles."""
        table, cycles, follows_access = self._processor.cycles, 0.0, False
        mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8
        instructions = list(capstone.Cs(capstone.CS_ARCH_ARM, mode).disasm_lite(code, 0))
        if sum(size for _, size, _, _ in instructions) != len(code):
            raise CheckFailed(f"The cycle model cannot decode the instructions {code.hex()}")
        for _, _, mnemonic, operands in instructions:
            name = mnemonic.removeprefix("v")
            if name.startswith(("ldm", "stm", "push", "pop", "ldrd", "strd")):
                register_count = operands.partition("{")[2].count(",") + 1 if "{" in operands else 2
                cycles += table.multiple_base + table.per_register * register_count
            elif name.startswith("ldr"):
                cycles += table.pipelined_load if follows_access else table.load
            elif name.startswith("str"):
                cycles += table.store
            elif name.startswith(("sdiv", "udiv", "div")):
                cycles += table.float_divide if name.startswith("div") else table.divide
            else:
                cycles += table.multiply if "mu" in name or "ml" in name else table.simple
            follows_access = name.startswith(("ldr", "str"))
        return len(instructions), cycles
