"""The preprocessing of each kind of input, in torch. Series leave as images of height 1."""

import numpy as np
import torch
from torch import Tensor, nn

from edgenas.architecture import frontend, spectrum
from edgenas.specs import ImageSpec, InputSpec, SensorSpec, SignalSpec, TableSpec


def _make_buffer(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=dtype), persistent=False)


class Standardize(nn.Module):
    def __init__(self, input_spec: ImageSpec | SensorSpec) -> None:
        super().__init__()
        self.limit = input_spec.limit
        self.mean = _make_buffer(np.reshape(input_spec.mean, (-1, 1)))
        self.gain = _make_buffer(1 / np.reshape(input_spec.std, (-1, 1)))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 4:
            # The constants span a row of pixels, since a loop over a few channels is several times slower.
            mean, gain = (each.T.repeat(x.shape[2], 1) for each in (self.mean, self.gain))
            scaled = (x.float() - mean).mul_(gain).permute(0, 3, 1, 2)
        else:
            scaled = ((x.float().reshape(len(x), len(self.mean), -1) - self.mean) * self.gain).unsqueeze(2)
        return scaled.clamp(-self.limit, self.limit) if self.limit else scaled


class BandPowers(nn.Module):
    """Gives N x frames x channels x bands. Powers add when sounds do, so noise is mixed in after this."""

    def __init__(self, signal: SignalSpec) -> None:
        super().__init__()
        assert signal.spectrum
        self.hop, self.standardize = signal.spectrum.hop, Standardize(frontend.to_sensor_spec(signal))
        self.filters = _make_buffer(spectrum.compute_band_filters(signal).T)
        window = spectrum.compute_window(signal.spectrum.frame)
        self.window = _make_buffer(window / window.max() if frontend.is_clip_normalized(signal) else window)

    def forward(self, x: Tensor) -> Tensor:
        return self.analyze(self.standardize(x)[:, :, 0])

    def analyze(self, standardized: Tensor) -> Tensor:
        frames = standardized.unfold(2, len(self.window), self.hop).transpose(1, 2)
        values = torch.fft.rfft(frames * self.window)
        return (values.real.square() + values.imag.square()) @ self.filters


class LogBands(nn.Module):
    def __init__(self, signal: SignalSpec) -> None:
        super().__init__()
        self.is_clip_normalized = frontend.is_clip_normalized(signal)

    def forward(self, powers: Tensor) -> Tensor:
        if self.is_clip_normalized:
            relative = powers / (powers.amax(dim=(1, 2, 3), keepdim=True) + frontend.SILENCE)
            logs = (relative + frontend.MEL_FLOOR).log() * frontend.MEL_SCALE + frontend.MEL_SHIFT
        else:
            floors = powers.sum(dim=3, keepdim=True) * spectrum.RELATIVE_FLOOR + spectrum.ABSOLUTE_FLOOR
            logs = (powers + floors).log() * spectrum.LOG_SCALE
        return logs.flatten(2).transpose(1, 2).unsqueeze(2)


class EncodeTable(nn.Module):
    def __init__(self, table: TableSpec) -> None:
        super().__init__()
        layout = frontend.get_table_layout(table)
        self.numbers, self.flagged, self.category_columns, self.category_codes = (
            _make_buffer(indices, torch.int64)
            for indices in (layout.numbers, layout.flagged, layout.category_columns, layout.category_codes)
        )
        offsets = [column.offset for column in table.columns]
        # Not a buffer: it must stay on the CPU, because MPS has no float64.
        self.offsets = torch.tensor(offsets, dtype=torch.float64) if table.dtype == "float64" else None
        self.center = _make_buffer([table.columns[index].center for index in layout.numbers])
        self.gain = _make_buffer([1 / scale for scale in layout.scales])
        self.limits = _make_buffer(layout.limits)

    def forward(self, x: Tensor) -> Tensor:
        if self.offsets is not None:
            x = (x - self.offsets.to(x.device)).float()
        scaled = ((x[:, self.numbers] - self.center) * self.gain).nan_to_num(0.0)
        scaled = scaled.clamp(-frontend.HARD_LIMIT, frontend.HARD_LIMIT)
        limited = scaled * (1 + (scaled / self.limits).square()).rsqrt()
        one_hot = x[:, self.category_columns] == self.category_codes
        return torch.cat([limited, x[:, self.flagged].isnan(), one_hot], dim=1)


def make_frontend(input_spec: InputSpec) -> nn.Module:
    match input_spec:
        case TableSpec():
            return EncodeTable(input_spec)
        case ImageSpec():
            return Standardize(input_spec)
    if input_spec.spectrum:
        return nn.Sequential(BandPowers(input_spec), LogBands(input_spec))
    return Standardize(frontend.to_sensor_spec(input_spec))
