"""The Cortex-M processors: how to compile for each, and what its instructions cost."""

from typing import NamedTuple


class CycleTable(NamedTuple):
    """Cycles with memory of zero wait states, after Arm's technical reference manuals."""

    simple: float = 1
    multiply: float = 1
    load: float = 2
    # A load that directly follows another load or a store.
    pipelined_load: float = 1
    store: float = 1
    # A load or store of n registers takes multiple_base + n * per_register.
    multiple_base: float = 1
    per_register: float = 1
    taken_branch: float = 2
    divide: float = 7
    float_divide: float = 14


class Processor(NamedTuple):
    clang_cpu: str
    gcc_flags: str
    unicorn_model: str
    has_fpu: bool
    cycles: CycleTable


# Flash wait states and bus contention. Tables like these read 7% to 15% under MLPerf Tiny's published times
# on an STM32L4R5, a Cortex-M4. The other processors take the same factor, for lack of measurements.
WAIT_STATE_FACTOR = 1.15

PROCESSORS = {
    "cortex-m0plus": Processor(
        "cortex_m0plus", "", "CORTEX_M0", False, CycleTable(pipelined_load=2, store=2, taken_branch=1)
    ),
    "cortex-m4": Processor("cortex_m4+vfp4d16sp", "-mfpu=fpv4-sp-d16", "CORTEX_M4", True, CycleTable()),
    # Arm publishes no timings for this dual-issue core. These assume that half of simple instructions pair.
    "cortex-m7": Processor(
        "cortex_m7+fp_armv8d16sp",
        "-mfpu=fpv5-sp-d16",
        "CORTEX_M7",
        True,
        CycleTable(0.75, 1, 1, 0.5, 1, 0, 0.5, 0.5),
    ),
    "cortex-m33": Processor(
        "cortex_m33+dsp+fp_armv8d16sp", "-mfpu=fpv5-sp-d16", "CORTEX_M33", True, CycleTable(taken_branch=1)
    ),
}
