"""weights.safetensors: a trained network, with all that is needed to build it again."""

import json
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from edgenas.architecture.network import Network
from edgenas.architecture.primitives import Graph, Node
from edgenas.architecture.quantization import Ranges
from edgenas.errors import InputError
from edgenas.files import write_atomically
from edgenas.model_metadata import decode_metadata, encode_metadata
from edgenas.storage.migrations import upgrade_tensor_names


def save_network(path: Path, network: Network) -> None:
    nodes = [node._asdict() for node in network.graph.nodes]
    metadata = {"graph": json.dumps(nodes), "ranges": json.dumps(network.ranges)}
    write_atomically(path, save(dict(network.weights), encode_metadata(network.model_spec) | metadata))


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError):
        raise InputError(f"{path} is missing or damaged") from None


def load_network(path: Path) -> Network:
    metadata, weights = read_metadata(path), load_file(path)
    model_spec = decode_metadata(metadata, path)
    graph = Graph(TypeAdapter(list[Node]).validate_json(metadata["graph"]))
    ranges: Ranges | None = TypeAdapter(dict[int, tuple[float, float]] | None).validate_json(
        metadata["ranges"]
    )
    return Network(graph, model_spec, upgrade_tensor_names(weights, graph), ranges)
