import subprocess
import sys

import pytest

from edgenas.errors import InputError
from edgenas.hardware.target import builtin_targets, format_target_toml, load_target


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        path = tmp_path / "board.toml"
        path.write_bytes(text.encode())
        return load_target(str(path))

    return load


def test_builtin_targets_survive_being_saved(load_text):
    targets = builtin_targets()
    assert len(targets) == 12
    assert [target.name for target in targets if target.is_host] == ["host-cpu", "host-cuda"]
    for target in targets:
        assert bool(target.calibration) == (target.name == "raspberry-pi-5")
        assert load_target(target.name.upper()) == load_text(format_target_toml(target)) == target


def test_the_default_is_one_thread_here_without_limits():
    target = load_target()
    assert (target.name, target.threads, target.limits()) == ("host-cpu", 1, {})


def test_a_file_as_it_is_typed(load_text):
    target = load_text(
        '\ufeffProvider = "cuda"\r\nprecision = "INT8"\r\nmax-size = "2 MiB"\r\nmax_ram = 64000\r\n'
    )
    assert (target.name, target.provider, target.precision) == ("board", "CUDAExecutionProvider", "int8")
    assert target.limits() == {"size_bytes": 2**21, "ram_bytes": 64000}
    assert not target.is_host


def test_the_flash_of_a_microcontroller_limits_the_size(load_text):
    target = load_text(
        'backend = "C"\ncpu = "cortex-m4"\nclock_mhz = 64\nmax_flash = "1MB"\nmax_size = "2MB"'
    )
    assert (target.backend, target.cpu, target.clock_mhz) == ("c", "cortex-m4", 64)
    assert target.limits() == {"size_bytes": 1_000_000}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("thread = 2", "Did you mean 'threads'"),
        ("threads = 0", "threads"),
        ("opset = 13", "opset"),
        ("format = 2", "format"),
        ('backend = "onx"', "Did you mean 'onnx'"),
        ("clock_mhz = 0", "clock_mhz"),
        ('max_ram = "large"', "max_ram: 'large' is not a size"),
        ('operators = ["Conv", "relu"]', "'relu' is not an ONNX operator's name"),
        ("[calibration.fp32]\nmargin = 0.1", "calibration.fp32"),
    ],
)
def test_a_wrong_file_names_its_fault(load_text, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text)


def test_a_wrong_name_or_path():
    with pytest.raises(InputError, match="Did you mean 'raspberry-pi-4'"):
        load_target("raspberrypi4")
    with pytest.raises(InputError, match=r"Cannot read absent\.toml"):
        load_target("absent.toml")


def test_listing_targets_imports_nothing_heavy():
    script = "import sys, edgenas.hardware.target as t; t.builtin_targets(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
