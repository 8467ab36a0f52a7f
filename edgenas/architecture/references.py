"""Well-known networks by name."""

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.blocks import BLOCKS
from edgenas.architecture.frontend import get_feature_shape
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.specs import InputSpec

# Expansion, width, repeats and stride of each stage.
_MOBILENET_V2 = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
REFERENCES = ("resnet8", "resnet20", "mobilenetv2", "ds-cnn")


def read_architecture(text: str, input_spec: InputSpec) -> Architecture:
    """An architecture's text form, or the name of a reference network."""
    name = text.strip().lower()
    if name in REFERENCES:
        return reference(name, input_spec)
    if name and not set(name) & set("( ") and name not in (*BLOCKS, "linear"):
        raise make_unknown_name_error("architecture", text, REFERENCES)
    return Architecture.parse(text)


def reference(name: str, input_spec: InputSpec, width: float = 1.0) -> Architecture:
    if input_spec.kind == "table":
        raise InputError(
            f"{name} needs images, sensor windows or audio; for a table try --arch 'fc(64) fc(64)'"
        )

    def scale_width(channels: int) -> int:
        return max(8, round(channels * width / 8) * 8)

    if name == "ds-cnn":
        plane = ["plane"] if input_spec.kind == "audio" else []
        blocks = [*plane, f"conv({scale_width(64)},k=5,s=2)", *[f"sep({scale_width(64)})"] * 4]
    elif name == "mobilenetv2":
        # As is usual on CIFAR, small inputs skip the first two reductions.
        stride = 2 if get_feature_shape(input_spec)[-1] > 64 else 1
        blocks = [f"conv({scale_width(32)},s={stride},act=relu6)"]
        for stage, (expansion, channels, repeats, stage_stride) in enumerate(_MOBILENET_V2):
            strides = [stride if stage == 1 else stage_stride] + [1] * (repeats - 1)
            blocks += [f"mb({scale_width(channels)},e={expansion},s={s},act=relu6)" for s in strides]
        blocks.append(f"conv({scale_width(1280)},k=1,act=relu6)")
    else:
        blocks = [f"conv({scale_width(16)})"]
        for channels, stride in ((16, 1), (32, 2), (64, 2)):
            blocks += [f"res({scale_width(channels)},s={stride})"] + [f"res({scale_width(channels)})"] * 2 * (
                name == "resnet20"
            )
    return Architecture.parse(" ".join([*blocks, "gap"]))
