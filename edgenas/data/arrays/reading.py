"""Reading arrays as images, sensor windows or a table, according to their shape."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from edgenas.data.arrays.bundles import Bundle
from edgenas.data.dataset import InferredOption
from edgenas.data.images.pixels import infer_image_spec, prepare_images
from edgenas.data.labels import get_label_type
from edgenas.data.normal_labels import ANOMALY_ADVICE, UNLABELLED
from edgenas.data.options import DataOptions, Source
from edgenas.data.sample_sources import SampleSources
from edgenas.data.samples import TEST, TRAIN, Reading, Samples
from edgenas.data.sources import get_form, get_source_name
from edgenas.data.text import format_truncated_list
from edgenas.errors import InputError
from edgenas.specs import ImageSpec, SensorSpec
from edgenas.tasks import TASKS


def read_arrays(source: Source, options: DataOptions) -> Reading:
    bundle = Bundle(source)
    if TRAIN not in bundle.parts:
        raise InputError(f"{bundle.name} has no array named x or x_train")
    locations = {part: (bundle, part) for part in bundle.parts}
    notes = [InferredOption("arrays not used", format_truncated_list(bundle.unused))] if bundle.unused else []
    if options.test is not None:
        if get_form(options.test) not in ("arrays", "built-in"):
            raise InputError(
                f"--test must be arrays like the training data, and {get_source_name(options.test)} is not"
            )
        if TEST in locations:
            notes.append(InferredOption("arrays not used", bundle.get_title("x", TEST), "--test"))
        test = Bundle(options.test)
        locations[TEST] = (test, test.held_out_part)
    labels = bundle.get("y")
    output_names = _find_output_names(bundle, labels, options)
    parts = {
        part: _read_samples(*location, len(output_names), options.is_anomaly_task)
        for part, location in locations.items()
    }
    titles = {part: source_bundle.get_title("x", key) for part, (source_bundle, key) in locations.items()}
    first = parts[TRAIN].inputs

    if first.ndim <= 2:
        from edgenas.data.tables.reading import read_array_tables

        options.allow_only("ignore", kind="a 2-D array")
        reading = read_array_tables(parts, titles, _to_strings(bundle.get("columns")), output_names, options)
    else:
        draft: ImageSpec | SensorSpec
        if options.input_spec and options.input_spec.kind in ("image", "sensor"):
            draft = options.input_spec
        elif _are_images(first):
            options.allow_only("input_size", kind="arrays of images")
            draft = infer_image_spec(first, titles[TRAIN], options.input_size, options.is_format_1)
        else:
            options.allow_only(kind="arrays of sensor windows")
            draft = SensorSpec(min(first.shape[1:]), max(first.shape[1:]), (), ())
        converted = {
            part: replace(
                rows,
                inputs=to_model_inputs(rows.inputs, draft, titles[part]),
                get_raw_rows=partial(_get_raw_rows, rows.inputs),
            )
            for part, rows in parts.items()
        }
        reading = Reading(draft, converted, output_names=output_names)
    reading.notes += notes
    if labels is not None:
        reading.label_type = "int" if not output_names and _is_matrix(labels) else get_label_type(labels)
    reading.class_names = _to_strings(bundle.get("classes"))
    return reading


def to_model_inputs(values: np.ndarray, spec: ImageSpec | SensorSpec, title: str) -> np.ndarray:
    check_numbers(values, title)
    if isinstance(spec, ImageSpec):
        return prepare_images(values, spec, title)
    if values.ndim == 2:
        values = values[:, None] if spec.channels == 1 and values.shape[1] == spec.length else values[None]
    if values.shape[1:] not in (spec.shape, spec.shape[::-1]):
        raise InputError(f"{title} has the shape {values.shape}, not N x {spec.channels} x {spec.length}")
    return np.ascontiguousarray(
        values if values.shape[1:] == spec.shape else values.swapaxes(1, 2), np.float32
    )


def check_numbers(values: np.ndarray, title: str) -> None:
    if values.dtype.kind not in "biuf" or not values.size:
        raise InputError(f"{title} must hold numbers, not {values.dtype if values.size else 'nothing'}")
    largest = float(np.finfo(np.float32).max)
    if values.dtype.kind == "f" and not -largest <= float(values.min()) <= float(values.max()) <= largest:
        where = tuple(np.argwhere(~(np.abs(values) <= np.float64(largest)))[0])
        raise InputError(f"{title} holds {values[where]} at index {where[0]}")


def _get_raw_rows(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, list[Source]]:
    return rows, [values[rows]]


def _is_matrix(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and min(labels.shape) > 1


def _is_one_hot(values: np.ndarray) -> bool:
    return bool(values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _find_output_names(bundle: Bundle, labels: np.ndarray | None, options: DataOptions) -> tuple[str, ...]:
    """Return no names for one label a row. One-hot rows are that, unless --task says otherwise."""
    is_requested = options.task and TASKS[options.task].is_multi_output
    if labels is None or not _is_matrix(labels) or (_is_one_hot(labels) and not is_requested):
        return ()
    count = labels.shape[1]
    names = (
        _to_strings(bundle.get("classes"))
        or bundle.get_column_names("y")
        or tuple(f"y{index}" for index in range(count))
    )
    if not len(set(names)) == len(names) == count:
        raise InputError(
            f"{bundle.get_title('y')} has {count} columns, which need different names, "
            f"not {format_truncated_list(names)}"
        )
    return names


def _are_images(values: np.ndarray) -> bool:
    if values.ndim > 3:
        return True
    shorter, longer = sorted(values.shape[1:])
    if shorter < 8 or values.dtype.kind not in "biuf":
        return False
    picture_like = (shorter >= 16 or values.dtype == np.uint8) and longer <= 8 * shorter
    return bool(shorter == longer or (picture_like and values.min() >= 0 and values.max() <= 255))


def _read_samples(bundle: Bundle, part: str, output_count: int, is_label_optional: bool) -> Samples:
    inputs = bundle.get("x", part)
    if not inputs.ndim or 0 in inputs.shape:
        raise InputError(f"{bundle.get_title('x', part)} is empty")
    found = {role: bundle.get(role, part) for role in ("y", "groups", "weights")}
    if found["y"] is None and is_label_optional:
        found["y"] = np.full(len(inputs), UNLABELLED)
    if found["y"] is None:
        raise InputError(
            f"There are no labels for {bundle.get_title('x', part)}: add y, y_train or y_test to match. "
            + ANOMALY_ADVICE
        )
    for role, values in found.items():
        if role == "y" and output_count:
            found[role] = _read_matrix(values, (len(inputs), output_count), bundle.get_title(role, part))
        elif values is not None:
            found[role] = _read_vector(values, len(inputs), bundle.get_title(role, part))
    weights = found["weights"]
    if weights is not None and (weights.dtype.kind == "U" or weights.min() < 0 or not weights.any()):
        raise InputError(
            f"{bundle.get_title('weights', part)} must be numbers that are not negative, nor all zero"
        )
    sources = SampleSources.from_array(bundle.get_title("x", part), len(inputs))
    return Samples(inputs, found["y"], found["groups"], weights, sources=sources)


def _read_matrix(values: np.ndarray, shape: tuple[int, int], title: str) -> np.ndarray:
    if values.shape != shape:
        raise InputError(
            f"{title} has the shape {values.shape}, not {shape}: one row of outputs for each input"
        )
    # A DataFrame with columns of several types gives objects.
    values = np.array(values.tolist()) if values.dtype.kind == "O" else values
    check_numbers(values, title)
    return values


def _read_vector(values: np.ndarray, rows: int, title: str) -> np.ndarray:
    if values.shape == (1, rows) or values.shape[1:] == (1,):
        values = values.reshape(-1)
    if values.shape[:1] != (rows,):
        raise InputError(f"{title} has the shape {values.shape}, but there are {rows:,} inputs")
    if _is_one_hot(values):
        return values.argmax(axis=1)
    if values.ndim > 1:
        raise InputError(
            f"{title} has the shape {values.shape}: give one value for each row, or one-hot rows"
        )
    if values.dtype.kind == "O":
        values = np.array(["" if _is_absent(value) else value for value in values])
    if values.dtype.kind not in "iuf":
        values = np.array(_to_strings(values))
    bad = np.char.strip(values) == "" if values.dtype.kind == "U" else ~np.isfinite(values)
    if bad.any():
        raise InputError(f"{title} is {str(values[bad][0]).strip() or 'empty'} at index {bad.argmax()}")
    return values


def _is_absent(value: Any) -> bool:
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>"))


def _to_strings(values: np.ndarray | None) -> tuple[str, ...]:
    items = [] if values is None else values.reshape(-1).tolist()
    return tuple(item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items)
