import pytest

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.costs import compute_peak_ram_bytes, count_depth, count_macs, count_params
from edgenas.architecture.references import read_architecture
from edgenas.errors import InputError
from edgenas.specs import ImageSpec, ModelSpec
from edgenas.tasks.classification import Classification
from tests.samples import DESCRIPTIONS

CIFAR = ModelSpec(
    ImageSpec(32, 32, 3, (0,) * 3, (1,) * 3, (32, 32)),
    Classification("accuracy", labels=tuple("0123456789")),
)


@pytest.mark.parametrize(
    "text",
    ["conv(16,s=2) gap", " CONV( c=16, k=3, s=2 ),GAP ", "conv(16,3,2)\n gap()", "conv(16,s=2,act=relu) gap"],
)
def test_spellings_of_one_network_are_equal(text):
    assert Architecture.parse(text).text == "conv(16,s=2) gap"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cnov(16)", "Did you mean 'conv'"),
        ("resnet-8", "Did you mean 'resnet8'"),
        ("conv(16,strid=2)", "Unknown option of conv"),
        ("conv() gap", "needs a value for c"),
        ("conv(0)", "positive whole number"),
        ("conv(99999999)", "up to 8192"),
        ("conv(16,act=rleu)", "Did you mean 'relu'"),
        ("conv(16", "not an architecture"),
        ("gap conv(8)", "Block 2, conv"),
        ("fc(8)", "put gap or flatten before it"),
        ("pool " * 6, "does not fit"),
        ("dropout(1)", "under 1"),
        ("gap ensemble(2)", "must come first"),
    ],
)
def test_bad_text_names_its_fault(text, message):
    with pytest.raises(InputError, match=message):
        read_architecture(text, CIFAR.input).lower(CIFAR)


@pytest.mark.parametrize(
    ("name", "params", "macs", "depth"),
    [
        ("resnet8", 78_042, 12_501_632, 8),
        ("resnet20", 272_474, 40_813_184, 20),
        ("mobilenetv2", 2_236_682, 87_976_448, 53),
    ],
)
def test_references_have_their_published_sizes(name, params, macs, depth):
    graph = read_architecture(name, CIFAR.input).lower(CIFAR)
    assert (count_params(graph), count_macs(graph), count_depth(graph)) == (params, macs, depth)


def test_ds_cnn_sees_a_spectrogram_as_an_image():
    audio = DESCRIPTIONS["audio"]
    assert read_architecture("ds-cnn", audio.input).lower(audio).nodes[2].dimensions == 2


def test_peak_memory_holds_a_residual_blocks_input_while_it_runs():
    plain, residual = (
        Architecture.parse(text).lower(CIFAR) for text in ("conv(16) conv(16)", "conv(16) res(16)")
    )
    one_map = 16 * 32 * 32
    assert compute_peak_ram_bytes(plain, CIFAR.input, 4) == 2 * one_map * 4
    assert compute_peak_ram_bytes(residual, CIFAR.input, 1) == 3 * one_map


def test_peak_memory_includes_the_input():
    assert compute_peak_ram_bytes(Architecture.parse("gap").lower(CIFAR), CIFAR.input, 4) == 3072 + 4 * 3072
