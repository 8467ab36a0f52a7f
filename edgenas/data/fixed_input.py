"""Reads data to the input of an existing model, in place of one that is inferred."""

from dataclasses import replace

from edgenas.data.dataset import InferredOption
from edgenas.data.samples import TRAIN, Reading
from edgenas.data.text import format_truncated_list, make_value_key
from edgenas.errors import InputError
from edgenas.specs import InputSpec, SensorSpec, TableSpec


def require_kind[Spec: InputSpec](spec: InputSpec, expected: type[Spec]) -> Spec:
    """`spec` is the model's input, and `expected` is the type that the data has."""
    if not isinstance(spec, expected):
        raise InputError(f"The model takes {spec.kind} data, but this is {expected.kind} data")
    return spec


def require_recording_spec(spec: InputSpec) -> SensorSpec:
    if not (sensor := require_kind(spec, SensorSpec)).columns:
        raise InputError(
            f"The model was trained on arrays, and takes them as N x {sensor.channels} x {sensor.length}"
        )
    return sensor


def apply_input_spec(reading: Reading, spec: InputSpec) -> None:
    """Encode tables again with the columns of `spec`. The other readers take `spec` from the options."""
    require_kind(spec, type(draft := reading.input))
    reading.input = spec
    if not (isinstance(spec, TableSpec) and isinstance(draft, TableSpec)):
        return
    from edgenas.data.tables.encoding import check_known_values, narrow_columns, read_values

    for part, table in reading.tables.items():
        values = read_values(table, spec.columns)
        if part == TRAIN:
            check_known_values(table, spec.columns, values)
        reading.parts[part] = replace(reading.parts[part], inputs=narrow_columns(values, spec, spec))
    known = {column.name: set(map(make_value_key, column.categories)) for column in spec.columns}
    unused = [column.name for column in draft.columns if column.name not in (*known, *spec.header)] + [
        f"{column.name} = {category}"
        for column in draft.columns
        for category in (column.categories if known.get(column.name) else ())
        if make_value_key(category) not in known[column.name]
    ]
    if unused:
        reason = f"{format_truncated_list(list(dict.fromkeys(unused)), 12)} (not inputs of the earlier model)"
        reading.notes.append(InferredOption("not used", reason, "--warm-start"))
