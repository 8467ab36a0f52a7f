"""Puts MLPerf Tiny's reference models through the C generator, and measures them on an emulated Cortex-M4.

python tools/benchmark_mcu_references.py DIRECTORY_OF_TFLITE_FILES
"""

from pathlib import Path

import click
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgenas.backends.c.emulator import Emulator
from edgenas.backends.c.predictor import CPredictor
from edgenas.backends.c.processors import PROCESSORS
from edgenas.backends.c.program import Filter, Layer, Program, Tensor, Window
from edgenas.backends.c.tflite import run_tflite_micro
from edgenas.backends.c.toolchain import build_firmware
from edgenas.backends.c.writer import write_sources
from edgenas.specs import ImageSpec, ModelSpec
from edgenas.tasks import TASKS

KINDS = {
    schema.BuiltinOperator.CONV_2D: "conv",
    schema.BuiltinOperator.FULLY_CONNECTED: "conv",
    schema.BuiltinOperator.DEPTHWISE_CONV_2D: "depthwise",
    schema.BuiltinOperator.ADD: "add",
    schema.BuiltinOperator.AVERAGE_POOL_2D: "avg_pool",
    schema.BuiltinOperator.RESHAPE: "reshape",
}
ROW_COUNT = 200


def read_reference(path):
    """Return the model as a program, and as a file. Both end before the softmax, which is float in C."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph = model.subgraphs[0]
    graph.outputs = graph.operators.pop().inputs
    tensors = {
        index: Tensor(
            tuple([1, 1, *tensor.shape[1:].tolist()][-3:]),
            float(tensor.quantization.scale[0]),
            int(tensor.quantization.zeroPoint[0]) + 128,
        )
        for index, tensor in enumerate(graph.tensors)
        if model.buffers[tensor.buffer].data is None
    }
    layers = []
    for operator in graph.operators:
        code, options = model.operatorCodes[operator.opcodeIndex], operator.builtinOptions
        kind = KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]
        inputs = tuple(tensors[index] for index in operator.inputs if index in tensors)
        output, weights, window = tensors[operator.outputs[0]], None, Window()
        assert not getattr(options, "fusedActivationFunction", 0) or output.zero == 0
        if kind in ("conv", "depthwise"):
            weights = read_filter(model, *(graph.tensors[index] for index in operator.inputs[1:]), kind)
        if hasattr(options, "strideH"):
            kernel = weights.weight.shape[1:3] if weights else (options.filterHeight, options.filterWidth)
            stride = (options.strideH, options.strideW)
            sizes = zip(inputs[0].shape, output.shape, kernel, stride, strict=False)
            padding = tuple(
                max(0, (after - 1) * step + span - before) // 2 for before, after, span, step in sizes
            )
            window = Window(kernel, stride, padding)
        layers.append(Layer(kind, inputs, output, window, weights))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return Program(tensors[graph.inputs[0]], layers), bytes(builder.Output())


def read_filter(model, weight_tensor, bias_tensor, kind):
    weight = model.buffers[weight_tensor.buffer].data.view(np.int8).reshape(weight_tensor.shape)
    weight = (
        weight[:, None, None] if weight.ndim == 2 else weight.swapaxes(0, 3 if kind == "depthwise" else 0)
    )
    scale = np.broadcast_to(weight_tensor.quantization.scale, len(weight))
    return Filter(weight, scale, model.buffers[bias_tensor.buffer].data.view(np.int32))


@click.command()
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--cpu", type=click.Choice(list(PROCESSORS)), default="cortex-m4")
@click.option("--layers", "shows_layers", is_flag=True, help="List the instructions of each layer.")
def main(directory, cpu, shows_layers):
    for path in sorted(directory.glob("*.tflite")):
        program, truncated = read_reference(path)
        features, labels = program.input, tuple(map(str, range(program.output.channels)))
        # This front end passes each level through unchanged.
        input_spec = ImageSpec(*features.shape, (features.zero,), (1 / features.scale,), features.shape[:2])
        model_spec = ModelSpec(input_spec, TASKS["classification"]("accuracy", labels=labels))
        rng = np.random.default_rng(0)
        noise = rng.normal(size=(ROW_COUNT, *features.shape)) * rng.uniform(1, 60, (ROW_COUNT, 1, 1, 1))
        inputs = (noise + (features.zero or 128)).clip(0, 255).astype(np.uint8)
        files = write_sources(program, model_spec)
        stages = CPredictor(files, model_spec).run_stages(inputs)
        expected = run_tflite_micro(truncated, (inputs ^ 128).view(np.int8))
        equal_count = (stages.logits - 128 == expected).all(axis=1).sum()
        print(f"{path.stem}: logits equal TFLite Micro's on {equal_count} of {ROW_COUNT} random inputs")
        for compiler in ("gcc", "clang"):
            emulator = Emulator(build_firmware(files, cpu, compiler), cpu)
            is_exact = np.array_equal(emulator.run(inputs[:8], model_spec.task), stages.first_output[:8])
            profile = emulator.profile(inputs[0], model_spec.task)
            print(
                f"  {compiler}: {profile.instruction_count:,} instructions, "
                f"{emulator.static_ram_bytes + profile.stack_bytes:,} B RAM, "
                f"{emulator.flash_bytes:,} B flash, "
                f"{profile.cycle_count / 1e6:.2f}M cycles (estimated), same bits as the host: {is_exact}"
            )
            for call in profile.calls if shows_layers else ():
                print(f"    {call.function:24}{call.instruction_count:12,}")


if __name__ == "__main__":
    main()
