"""Requests that TF Serving runs before a version goes live, so that no user waits for the graph to be prepared.

They are `PredictionLog` messages. Those few fields are written here by their numbers in
`tensorflow_serving/apis/*.proto`, which saves a dependency that pins TensorFlow's version.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from fm_keras.serving.saved_model import Signature, example_api

FILE_NAME = "tf_serving_warmup_requests"
LOG_FIELDS = {"classify": 2, "regress": 3, "predict": 6}
EMPTY_EXAMPLE = b""


def tried(signature: Signature, requests: Mapping[str, list[Any]]) -> bytes:
    """A serialized `PredictionLog` of one row, which any batch size allows. It is run, since a failure stops a server.

    The row is the first of `requests`, or for the APIs `classify` and `regress` a tf.Example without any values.
    """
    if api := example_api(signature.name):
        signature({"inputs": [EMPTY_EXAMPLE]})
        example_list = _field(1, EMPTY_EXAMPLE)
        return _log(api, signature.name, _field(2, _field(1, example_list)))
    signature(row := {name: requests[name][:1] for name in signature.definition.inputs})
    tensors = {name: tf.make_tensor_proto(row[name], one.dtype) for name, one in signature.definition.inputs.items()}
    entries = [_field(1, name.encode()) + _field(2, tensor.SerializeToString()) for name, tensor in tensors.items()]
    return _log("predict", signature.name, b"".join(_field(2, entry) for entry in entries))


def write(folder: Path, logs: Iterable[bytes]) -> None:
    with tf.io.TFRecordWriter(str(folder / FILE_NAME)) as file:
        for log in logs:
            file.write(log)


def _log(api: str, signature: str, inputs: bytes) -> bytes:
    model_spec = _field(3, signature.encode())
    request = _field(1, model_spec) + inputs
    return _field(LOG_FIELDS[api], _field(1, request))


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field that holds text or a message: its number, its length and its content."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    """Seven bits a byte, lowest first. The top bit says that more follow."""
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)
