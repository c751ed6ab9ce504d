"""Undoes the padding that TF Serving's batcher adds to sparse rows.

To join requests of different widths, the batcher lengthens every row of a narrower request with
copies of that request's very first entry (`batching_util.cc`). The graph is not told where a
request starts, but its first row gives it away: that row now ends as it begins.

A request whose rows begin with the value 0 is padded with zeros, and needs none of this.
"""

import tensorflow as tf

from fm_keras.layers.base import Tensor


def without_padding(raw: dict[str, Tensor]) -> dict[str, Tensor]:
    """The request's `ids`, `values` and `fields`, at least one entry wide, with the value 0 for what was added."""
    rows, width = tf.shape(raw["values"])[0], tf.shape(raw["values"])[1]
    own_copies = tf.minimum(_copies_at_end(raw, tf.range(rows)), width - 1)
    own_copies = tf.where(raw["values"][:, 0] == 0, 0, own_copies)

    # The rows after such a first row are of its request for as long as they end in the same copies.
    is_first = own_copies > 0
    first_rows = tf.concat([[0], tf.boolean_mask(tf.range(rows), is_first)], 0)
    first_row = tf.gather(first_rows, tf.cumsum(tf.cast(is_first, tf.int32)))
    copies = tf.gather(own_copies, first_row)
    breaks = tf.cumsum(tf.cast(_copies_at_end(raw, first_row) < copies, tf.int32))
    copies = tf.where(breaks == tf.gather(breaks, first_row), copies, 0)

    # The widest request was not padded. If every row seems to be, the weaker evidence must yield.
    for weaker in (own_copies, 0):
        copies = tf.where(tf.reduce_all(copies > 0), weaker, copies)
    is_real = tf.range(width) < (width - copies)[:, None]
    return raw | {"values": tf.where(is_real, raw["values"], 0.0)}


def _copies_at_end(raw: dict[str, Tensor], source_rows: Tensor) -> Tensor:
    """For each row, how many of its last entries equal the first entry of its source row."""
    is_copy = tf.reduce_all([part == tf.gather(part[:, :1], source_rows) for part in raw.values()], axis=0)
    others_from_here = tf.cumsum(tf.cast(~is_copy, tf.int32), axis=1, reverse=True)
    return tf.reduce_sum(tf.cast(others_from_here == 0, tf.int32), axis=1)
