"""The compiled pass that counts features and takes checksums."""

import numpy as np
from numpy import uint64 as u64

from fm_keras.core.compiling import compiled
from fm_keras.core.entries import Examples

MIXER = u64(0x9E3779B97F4A7C15)  # an odd number with well-spread bits: 2^64 over the golden ratio


def count_features(block: Examples, n_features: int, order_factor: int) -> tuple[np.ndarray, int, int]:
    """How often each feature occurs, and checksums of the rows as a set and as a sequence."""
    entries, counts = block.entries, np.zeros(n_features, np.int64)
    values, value_step = entries.values_and_step()
    set_checksum, order_checksum = _count(
        (entries.indptr, entries.fields, entries.ids, values.view(np.uint32), value_step),
        block.targets.view(np.uint64),
        block.weights.view(np.uint32),
        u64(order_factor),
        counts,
    )
    return counts, int(set_checksum), int(order_checksum)


@compiled()
def _count(
    entries: tuple, target_bits: np.ndarray, weight_bits: np.ndarray, order_factor: u64, counts: np.ndarray
) -> tuple[u64, u64]:
    indptr, fields, ids, value_bits, value_step = entries
    set_checksum = order_checksum = u64(0)
    for row in range(len(weight_bits)):
        if weight_bits[row] == 0:
            continue
        checksum = (target_bits[row] ^ target_bits[row] >> u64(32)) * MIXER + u64(weight_bits[row])
        for entry in range(indptr[row], indptr[row + 1]):
            feature = u64(ids[u64(entry)])
            counts[feature] += 1
            value = u64(value_bits[u64(entry * value_step)])
            mixed = ((value << u64(32) | feature) + (u64(fields[u64(entry)]) << u64(48))) * MIXER
            checksum += (mixed ^ mixed >> u64(29)) * MIXER
        checksum = (checksum ^ checksum >> u64(32)) * MIXER
        set_checksum += checksum
        order_checksum = order_checksum * order_factor + checksum
    return set_checksum, order_checksum
