"""An export computes in float32, whatever Keras's dtype policy is."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras


@contextmanager
def float32_policy() -> Iterator[None]:
    """Within this block, new layers compute in float32."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


def in_float32(model: keras.Model) -> keras.Model:
    """The model itself, or a copy if it was built under another policy, such as `mixed_float16`."""
    if all(member.dtype_policy.name == "float32" for member in getattr(model, "members", [model])):
        return model
    with float32_policy():
        copy = type(model).from_config(model.get_config())
    copy.set_weights(model.get_weights())
    return copy
