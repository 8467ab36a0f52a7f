"""Times the bundled models on this machine, for `edgenas targets calibrate --measurements`.

This is the __main__.py of the archive that offline.py writes. It needs Python 3.8, numpy and ONNX Runtime.
"""

from __future__ import annotations

import gzip
import json
import sys
import zipfile
from pathlib import Path
from time import monotonic
from typing import Any


def send_request(request: dict[str, Any], model: bytes = b"", payload: bytes = b"") -> dict[str, Any]:
    try:
        import probe
    except ImportError as error:
        sys.exit(f"{error}. Install the requirements with: python3 -m pip install numpy onnxruntime")
    reply, _ = probe.handle_request(request, model, payload)
    if "error" in reply:
        sys.exit(reply["error"])
    return reply


def main() -> None:
    archive = zipfile.ZipFile(sys.argv[0])
    manifest, reference = json.loads(archive.read("manifest.json")), archive.read("reference.onnx")
    settings = manifest["settings"]
    timings: list[dict[str, Any]] = []
    description = send_request({**settings, "action": "describe"})
    output_path = Path(Path(sys.argv[0]).stem + ".json")
    try:
        output_path.touch()
    except OSError as error:
        sys.exit(f"Cannot write {output_path} in the working directory: {error.strerror}")
    iterate_chunks, deadline = gzip.open(archive.open("chunks.gz")), monotonic() + manifest["seconds"]  # noqa: SIM115
    print(
        f"Timing networks for about {manifest['seconds']:.0f} s. Keep the machine otherwise idle.", flush=True
    )
    for network, layout in manifest["models"]:
        if len(timings) >= manifest["min_timings"] and monotonic() > deadline:
            break
        model = b"".join((iterate_chunks.read(stored) * -(-size // stored))[:size] for stored, size in layout)
        reply = send_request({**settings, "action": "quick", "dims": {}}, model, reference)
        timings.append({**network, "median_ms": reply["median_ms"], "reference_ms": reply["reference_ms"]})
    output_path.write_text(json.dumps({**settings, **description, "timings": timings}))
    print(f"Wrote {output_path}. Pass it to `edgenas targets calibrate` as --measurements.")


if __name__ == "__main__":
    main()
