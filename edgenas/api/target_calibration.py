"""Calibrates a target, so that later searches can estimate latency without the device."""

from pathlib import Path

from edgenas.backends.onnx.calibration import calibrate_device
from edgenas.backends.onnx.device import load_onnx_target, open_device
from edgenas.backends.onnx.offline import build_script, fit_measurements
from edgenas.errors import InputError
from edgenas.files import write_atomically
from edgenas.hardware.target import Target, format_calibration_advice, format_target_toml
from edgenas.run.observer import Observer
from edgenas.units import SECONDS


def calibrate_target(
    target: str | Path,
    out: str | Path,
    *,
    remote: str | None = None,
    measurements: str | Path | None = None,
    time: str = "3m",
    observer: Observer | None = None,
) -> Target:
    """Measure a device, or read its `measurements`, and write a target file that estimates its latency."""
    base, seconds, path = load_onnx_target(target), SECONDS.parse(time), _check_output_path(out, "--out")
    if measurements and remote:
        raise InputError("Give either --measurements or --remote")
    if measurements:
        calibration = fit_measurements(base, Path(measurements).expanduser())
    elif device := open_device(base, remote):
        observer = observer or Observer()
        observer.phase("measuring")
        with device:
            calibration = calibrate_device(device, seconds, observer.training)
    else:
        raise InputError(f"{base.name} is another machine. {format_calibration_advice(target)}")
    # The file describes the measured device on whichever machine it is read, so is_host is false.
    calibrated = base.model_copy(update={"name": path.stem, "is_host": False, "calibration": calibration})
    write_atomically(path, format_target_toml(calibrated))
    return calibrated


def write_calibration_script(
    target: str | Path, out: str | Path, *, time: str = "3m", observer: Observer | None = None
) -> Path:
    """Write a file that runs on the device for `time`, and saves `measurements` for `calibrate_target`."""
    base, seconds, path = load_onnx_target(target), SECONDS.parse(time), _check_output_path(out, "--script")
    if path.suffix.lower() == ".json":
        raise InputError(
            f"The script writes its measurements to {path.name}; name the script {path.stem}.pyz"
        )
    observer = observer or Observer()
    observer.phase("writing networks")
    write_atomically(path, build_script(base, seconds, observer.training))
    return path


def _check_output_path(out: str | Path, option: str) -> Path:
    if (path := Path(out).expanduser()).exists() or not path.parent.is_dir():
        raise InputError(f"{path} exists, or its directory does not. Choose another {option}")
    return path
