"""Calls an export as TF Serving would."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2


def signatures(folder):
    return saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def


def request(folder, rows, signature="serving_default"):
    """A frame as the signature's inputs: numbers with NaN, or text with "" for missing."""
    specs, inputs = signatures(folder)[signature].inputs, {}
    for column, name in json.loads((folder / "assets.extra/input_names.json").read_text()).items():
        if name in specs and specs[name].dtype == tf.float64.as_datatype_enum:
            inputs[name] = _numbers(rows[column], [size.size for size in specs[name].tensor_shape.dim[1:]])
        elif name in specs:
            cells = [
                "|".join(cell) if isinstance(cell, list) else "" if pd.isna(cell) else str(cell)
                for cell in rows[column]
            ]
            inputs[name] = np.array(cells, object)
    return inputs


def _numbers(column, shape):
    if not shape:
        return column.to_numpy(float, na_value=np.nan)
    return np.array([np.full(shape, np.nan) if vector is None else vector for vector in column], float)


def serve(folder, rows, signature="serving_default"):
    loaded = tf.saved_model.load(str(folder))
    (result,) = loaded.signatures[signature](
        **{n: tf.constant(v) for n, v in request(folder, rows, signature).items()}
    ).values()
    return result.numpy()


def build_loader(folder):
    library = tf.sysconfig.get_lib()
    links = [f"-L{library}", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2", f"-Wl,-rpath,{library}"]
    links += ["-fuse-ld=gold"] if shutil.which("ld.gold") else []  # five times as fast
    source = Path(__file__).with_name("loader.c")
    subprocess.run(["cc", source, f"-I{tf.sysconfig.get_include()}", *links, "-o", folder / "loader"], check=True)
    return folder / "loader"


def serve_in_c(loader, folder, inputs, signature="serving_default", output="prediction"):
    definition, text = signatures(folder)[signature], b""
    for name, values in inputs.items():
        values, tensor = np.array(values, object), definition.inputs[name]
        kind = "d" if tensor.dtype == tf.float64.as_datatype_enum else "s"
        text += " ".join(map(str, [tensor.name.removesuffix(":0"), kind, values.ndim, *values.shape])).encode()
        for value in values.flat:
            cell = value if isinstance(value, bytes) else str(value).encode()
            text += b" " + (cell if kind == "d" else b"%d:%s" % (len(cell), cell))
        text += b"\n"
    command = [loader, folder, *definition.outputs[output].name.split(":")]
    done = subprocess.run(command, input=text, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return np.array(done.stdout.split(), float)
