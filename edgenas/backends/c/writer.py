"""Writes a program, with its front end and output layer, as model.c and model.h."""

from math import prod

import numpy as np

from edgenas import __version__
from edgenas.backends.c import kernel_arguments
from edgenas.backends.c.fixed_point import compute_hswish_table
from edgenas.backends.c.frontend import count_scratch_bytes, describe_frontend, get_frontend_name
from edgenas.backends.c.memory import plan_memory
from edgenas.backends.c.program import Program
from edgenas.backends.c.rendering import render_template
from edgenas.backends.c.schedule import list_kernels, schedule_calls
from edgenas.specs import ModelSpec

SOURCE_FILE, HEADER_FILE = "c/model.c", "c/model.h"
C_TYPES = {"uint8": "uint8_t", "float32": "float", "float64": "double"}


def write_sources(program: Program, model_spec: ModelSpec) -> dict[str, bytes]:
    input_spec, task, calls = model_spec.input, model_spec.task, schedule_calls(program)
    shapes = [kernel_arguments.DepthwiseShape.from_call(call) for call in calls if call.kernel == "depthwise"]
    values = {
        "version": __version__,
        "input_spec": input_spec,
        "task": task,
        "input_type": C_TYPES[input_spec.dtype],
        "input_size": prod(input_spec.shape),
        "output_type": C_TYPES[task.output_dtype],
        "features": program.input,
        "logits": program.output,
        "logit_scale": np.float32(program.output.scale),
        "frontend_name": get_frontend_name(input_spec),
        "frontend": describe_frontend(input_spec, program.input),
        "calls": calls,
        "kernels": list_kernels(calls),
        "has_signed_add": any(layer.kind == "add" and layer.output.zero for layer in program.layers),
        "depthwise_shapes": list(dict.fromkeys(shapes)),
        "plan": plan_memory(program.input, calls, count_scratch_bytes(input_spec)),
        "arguments": kernel_arguments,
        "compute_hswish_table": compute_hswish_table,
        "output_steps": [
            step._replace(
                scale=np.broadcast_to(np.asarray(step.scale, np.float32), task.outputs),
                offset=np.broadcast_to(np.asarray(step.offset, task.output_dtype), task.outputs),
            )
            for step in task.list_output_steps()
        ],
    }
    return {
        SOURCE_FILE: render_template("model.c", **values).encode(),
        HEADER_FILE: render_template("model.h", **values).encode(),
    }
