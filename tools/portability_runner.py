"""Runs models in OpenCV or OpenVINO for check_portability.py. It needs only numpy and that runtime.

    python portability_runner.py RUNTIME DIRECTORY

For each DIRECTORY/NAME.onnx, it reads NAME.npz and writes NAME.npy, or the error to NAME.txt.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

# Takes a model file, the name of its first output, and the inputs.
Runner = Callable[[Path, str, np.ndarray], np.ndarray]


def load_opencv() -> tuple[str, Runner]:
    import cv2

    def run_model(path: Path, output_name: str, inputs: np.ndarray) -> np.ndarray:
        net = cv2.dnn.readNetFromONNX(str(path))
        net.setInput(inputs)
        return net.forward(output_name)

    return f"OpenCV {cv2.__version__}", run_model


def load_openvino() -> tuple[str, Runner]:
    # Importing openvino imports its model converter, which sends a usage report.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"], sys.modules["openvino.tools.ovc"] = "1", None
    import openvino

    core = openvino.Core()

    def run_model(path: Path, output_name: str, inputs: np.ndarray) -> np.ndarray:
        # The default is bfloat16 or float16 on processors that have them.
        return core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs)[output_name]

    return f"OpenVINO {openvino.__version__.partition('-')[0]}", run_model


LOADERS = {"opencv": load_opencv, "openvino": load_openvino}


def main() -> None:
    runtime_name, run_model = LOADERS[sys.argv[1]]()
    print(runtime_name, flush=True)
    for path in sorted(Path(sys.argv[2]).glob("*.onnx")):
        with np.load(path.with_suffix(".npz")) as case:
            try:
                np.save(path.with_suffix(".npy"), run_model(path, str(case["output_name"]), case["inputs"]))
            except Exception as error:  # Neither runtime documents its error types.
                path.with_suffix(".txt").write_text(" ".join(str(error).split()))


if __name__ == "__main__":
    main()
