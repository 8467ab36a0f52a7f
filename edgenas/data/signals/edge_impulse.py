"""Edge Impulse's exports: a sample as JSON or CBOR, and the list of labels, each as a table's columns."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from edgenas.data.text import summarize_error
from edgenas.errors import InputError


def read_export(path: Path) -> dict[str, Any]:
    content, suffix = path.read_bytes(), path.suffix.lower()
    try:
        if suffix == ".cbor":
            import cbor2

            try:
                return _read_payload(cbor2.loads(content)["payload"])
            except cbor2.CBORDecodeError as error:
                raise ValueError(error) from None
        document = json.loads(content)
        return _read_labels(document["files"]) if suffix == ".labels" else _read_payload(document["payload"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else summarize_error(error)
        raise InputError(f"{path} is not an Edge Impulse export: {cause}") from None


def _read_payload(payload: dict[str, Any]) -> dict[str, Any]:
    names = [str(sensor["name"]) for sensor in payload["sensors"]]
    values = np.array(payload["values"], np.float64).reshape(len(payload["values"]), len(names))
    return {
        "timestamp": np.arange(len(values)) * float(payload["interval_ms"]),
        **dict(zip(names, values.T, strict=True)),
    }


def _read_labels(files: list[dict[str, Any]]) -> dict[str, Any]:
    labelled = [file for file in files if file["label"]["type"] == "label"]
    columns = {key: [str(file[key]) for file in labelled] for key in ("path", "category")}
    return columns | {"label": [str(file["label"]["label"]) for file in labelled]}
