"""Has the layers read their tables with `tf.gather`, from the moment that this module is imported.

`keras.ops.take` asks for the table's shape, and for that TensorFlow copies a table that gets sparse
updates, unless its graph optimizer removes the read. `tf.gather` touches only the rows that it returns.
"""

import keras
import tensorflow as tf

from fm_keras.layers.base import Tensor
from fm_keras.layers.tables import read_rows_with


def gather_rows(table: keras.Variable, ids: Tensor) -> Tensor:
    return tf.gather(table.value, ids)


if keras.backend.backend() == "tensorflow":
    read_rows_with(gather_rows)
