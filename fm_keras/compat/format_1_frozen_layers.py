"""Finds the frozen layers of a model of format 1, whose file does not name them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any


def freeze_layers_without_state(model: Any, optimizer: Any, shapes: Sequence[Any]) -> None:
    """Format 1 does not say what was frozen. But its optimizer has arrays, of these shapes, only for the rest."""
    left = Counter(tuple(shape) for shape in shapes if shape)
    for layer in model.layers:
        if layer.trainable_weights:
            probe = optimizer.from_config(optimizer.get_config())
            probe.build(layer.trainable_weights)
            needed = Counter(tuple(variable.shape) for variable in probe.variables if len(variable.shape))
            if needed <= left:
                left -= needed
            else:
                layer.trainable = False
