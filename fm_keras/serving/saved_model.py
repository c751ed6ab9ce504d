"""Writes a SavedModel, and opens it as TF Serving does: as one graph in a session, without its Python objects."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2


@dataclass(frozen=True)
class Signature:
    """One signature of an open SavedModel. Call it with the values of each input."""

    name: str
    definition: Any
    session: Any

    def __call__(self, inputs: Mapping[str, list[Any]]) -> dict[str, np.ndarray]:
        feeds = {tensor.name: inputs[name] for name, tensor in self.definition.inputs.items()}
        return self.session.run({name: tensor.name for name, tensor in self.definition.outputs.items()}, feeds)


def write(archive: Any, folder: Path) -> None:
    """Write the archive, with the method names that TF Serving's APIs may ask for, which TensorFlow 2 cannot set."""
    with _quietly():
        archive.write_out(str(folder), verbose=False)
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    for name, signature in saved.meta_graphs[0].signature_def.items():
        if api := example_api(name):
            signature.method_name = f"tensorflow/serving/{api}"
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It is optional, and is of the file as it was.


@contextmanager
def loaded(folder: Path) -> Iterator[dict[str, Signature]]:
    """The signatures by name. They run on the CPU, since a GPU may multiply in TF32, which is off by a thousandth."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    with closing(tf.compat.v1.Session(graph=tf.Graph(), config=config)) as session:
        with _quietly():
            definitions = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        yield {name: Signature(name, one, session) for name, one in sorted(definitions.items()) if one.inputs}


def example_api(signature: str) -> str | None:
    """`classify` or `regress` for a signature that takes tf.Examples, and otherwise None."""
    return next((api for api in ("classify", "regress") if signature.startswith(api)), None)


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep TensorFlow from announcing the hidden folder, and that its loader for sessions is deprecated."""
    logger, level = tf.get_logger(), tf.get_logger().level
    logger.setLevel(max(level, logging.ERROR))
    try:
        yield
    finally:
        logger.setLevel(level)
