import json
import shutil
from contextlib import closing

import pytest
import torch

import edgenas
from edgenas.run import device_selection
from edgenas.run.device_selection import select_devices
from edgenas.run.workers import Workers
from edgenas.storage.settings import Settings
from edgenas.training import device_check
from edgenas.training.devices import is_out_of_memory
from tests.hardware.fake_nvml import FakeGpu, FakeNvml
from tests.samples import blobs, command


@pytest.fixture
def install_gpus(monkeypatch):
    """Makes torch list GPUs, given as {device: (compute capability, fault of the device check)}."""

    def install(gpus, torch_cuda="12.4"):
        FakeNvml(monkeypatch, FakeGpu())
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: gpus[device][0])
        monkeypatch.setattr(device_selection, "list_gpus", lambda: list(gpus))
        monkeypatch.setattr(device_selection, "find_device_fault", lambda device: gpus[device][1])
        monkeypatch.setattr(device_selection, "get_device_name", lambda device: "Fake GPU")
        monkeypatch.setattr(device_selection, "get_gpu_uuid", lambda name: "1111" if "cuda" in name else None)

    return install


@pytest.mark.parametrize(
    ("gpus", "torch_cuda", "cause"),
    [
        ({}, None, "CPU-only build"),
        ({}, "13.0", "Update the NVIDIA driver"),
        ({"cuda:0": ((6, 1), None)}, "12.4", "compute capability is 6.1, and this torch has kernels for 7.5"),
        ({"cuda:0": ((8, 6), "CUDA error: device is busy")}, "12.4", "device is busy"),
    ],
)
def test_an_unusable_gpu_is_explained(gpus, torch_cuda, cause, install_gpus, tmp_path):
    install_gpus(gpus, torch_cuda)
    with pytest.warns(UserWarning, match=cause):
        run = edgenas.train(blobs(), "linear", tmp_path / "run", epochs=1)
    assert run.training_device == "cpu"
    with pytest.raises(edgenas.InputError, match=f"--device cuda: .*{cause}"):
        select_devices("cuda")
    assert select_devices("cpu") == (["cpu"], [])


def test_only_the_usable_gpus_train(install_gpus):
    install_gpus({"cuda:0": ((6, 1), None), "cuda:1": ((8, 9), None), "cuda:2": ((7, 5), None)})
    devices, faults = select_devices("auto")
    assert devices == ["cuda:1", "cuda:2"] and [fault[:6] for fault in faults] == ["GPU 0:"]
    assert select_devices("cuda:2") == (["cuda:2"], [])
    for choice in ("cuda:3", "mps"):
        with pytest.raises(edgenas.InputError, match="torch finds cuda:0, cuda:1, cuda:2"):
            select_devices(choice)


@pytest.mark.parametrize(("requested", "expected"), [(None, 4), (6, 6)])
def test_a_gpu_gets_four_workers_unless_more_are_requested(requested, expected, install_gpus, monkeypatch):
    install_gpus({"cuda:0": ((8, 6), None)})
    monkeypatch.setattr("loky.cpu_count", lambda **_: 8)
    monkeypatch.setattr("edgenas.run.workers.BYTES_PER_WORKER", 1)
    with closing(Workers(Settings(workers=requested))) as workers:
        workers.select_devices(edgenas.Observer())
        assert workers.count == len(workers._processes._list_workers()) == expected


def test_a_mac_trains_on_mps(install_gpus):
    install_gpus({"mps:0": (None, None)}, None)
    assert select_devices("auto") == select_devices("mps") == (["mps:0"], [])


def test_the_device_check_finds_errors_and_wrong_gradients(monkeypatch):
    find_fault, compute_update = (
        device_check.find_device_fault.__wrapped__,
        device_check._compute_weight_update,
    )
    assert find_fault("cpu") is None

    def compute_faulty_update(device):
        if device == "cuda:0":
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")
        return compute_update("cpu").roll(int(device != "cpu"))

    monkeypatch.setattr(device_check, "_compute_weight_update", compute_faulty_update)
    assert find_fault("cuda:0") == "CUDA error: no kernel image is available"
    assert "gradients differ" in find_fault("mps:0")


def test_the_training_device_is_printed_at_the_start(tmp_path):
    done = command(
        "train", "digits", "--arch=gap", "--epochs=1", "--device=cpu", "--out", tmp_path / "run", "--json"
    )
    assert "training device  cpu" in done.stderr.partition("measuring")[0]
    assert json.loads(done.stdout)["training_device"] == "cpu"


@pytest.mark.parametrize(("gpu", "expected"), [(None, "cpu"), ({"name": "Fake GPU"}, "Fake GPU")])
def test_a_result_without_a_training_device_still_opens(gpu, expected, digits_run, tmp_path):
    path = shutil.copytree(digits_run.folder, tmp_path / "run") / "result.json"
    result = json.loads(path.read_text()) | {"gpu": gpu}
    del result["training_device"]
    path.write_text(json.dumps(result))
    assert edgenas.open_run(path.parent).training_device == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA out of memory. Tried to allocate 20.00 MiB", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("MPS backend out of memory (MPS allocated: 9.01 GB)", True),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.", True),
        ("cuDNN error: CUDNN_STATUS_BAD_PARAM", False),
    ],
)
def test_out_of_memory_errors_are_recognized(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected
