"""Finds the values that only fill a history up to a fixed length."""

import numpy as np
import pyarrow as pa

USUAL_PADDING = ("0", "-1")


def possible_padding(items: pa.Array, owners: np.ndarray) -> list[str]:
    """Of 0, -1 and the value that is most often doubled at an end of a list, those that stand only at the ends.

    `items` are those of all lists in their order, and `owners` says which list each is in.

    >>> possible_padding(pa.array("5 0 7 <pad> <pad> 7 <pad>".split()), np.array([0, 0, 0, 0, 0, 1, 1]))
    ['<pad>', '-1']
    """
    coded = items.dictionary_encode()
    codes = coded.indices.to_numpy()
    is_run_start = (np.diff(codes, prepend=-1) != 0) | (np.diff(owners, prepend=-1) != 0)
    run_codes, run_owners = codes[is_run_start], owners[is_run_start]
    run_lengths = np.diff(np.flatnonzero(is_run_start), append=len(codes))
    is_inner = (np.diff(run_owners, prepend=-1) == 0) & (np.diff(run_owners, append=-1) == 0)

    doubled = run_codes[~is_inner & (run_lengths > 1)]
    commonest = [coded.dictionary[np.bincount(doubled).argmax()].as_py()] if len(doubled) else []
    inner = set(coded.dictionary.take(np.unique(run_codes[is_inner])).to_pylist())
    return [value for value in dict.fromkeys([*commonest, *USUAL_PADDING]) if value not in inner]
