"""Every private name of Keras that fm_keras uses. They are why setup.cfg caps Keras's version."""

from typing import Any

import keras
import tensorflow as tf

# What ModelCheckpoint, TensorBoard and SwapEMAWeights keep track of.
CALLBACK_COUNTERS = (
    "_batches_seen_since_last_saving",
    "_last_batch_seen",
    "_global_train_batch",
    "_global_test_batch",
    "_ema_weights_in_model",
)


def position_in(optimizer: keras.optimizers.Optimizer, variable: keras.Variable) -> int:
    """Where an optimizer keeps a variable's state in its lists."""
    return optimizer._get_variable_index(variable)


def state_of(optimizer: keras.optimizers.Optimizer, variable: keras.Variable) -> list[keras.Variable]:
    """An optimizer's slot variables for one variable, from its lists that run parallel to the model's variables."""
    position = position_in(optimizer, variable)
    lists = [
        value
        for name, value in vars(optimizer).items()
        if isinstance(value, list) and name.lstrip("_") not in ("variables", "trainable_variables")
    ]
    states = [states[position] for states in lists if len(states) > position]
    return [state for state in states if isinstance(state, keras.Variable)]


def optimized_variables(optimizer: keras.optimizers.Optimizer) -> list[keras.Variable]:
    """The variables that an optimizer was built for."""
    return list(getattr(optimizer, "inner_optimizer", optimizer)._trainable_variables)


def replace_value(variable: keras.Variable, value: tf.Variable) -> None:
    """Let a Keras variable stand for another TensorFlow variable."""
    variable._value = value


def share_identity(stand_in: tf.Variable, original: tf.Variable) -> None:
    """Make an optimizer take one variable for the other."""
    stand_in._unique_id = original._unique_id


def restored_epoch(model: keras.Model) -> int | None:
    """The epoch from which `BackupAndRestore` wants to go on."""
    return model._initial_epoch


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """What `compile` was given."""
    return model._compile_config.config


def profiles(board: keras.callbacks.TensorBoard) -> bool:
    """Whether the TensorBoard callback was given a `profile_batch`."""
    return board._should_trace


def share_direction(wrapper: keras.metrics.Metric, metric: keras.metrics.Metric) -> None:
    """Let callbacks see from the wrapper whether the metric should rise or fall, if the metric says so."""
    if hasattr(metric, "_direction"):
        wrapper._direction = metric._direction
