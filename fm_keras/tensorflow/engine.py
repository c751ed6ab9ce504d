"""What the engines that train a Keras model share."""

import keras


class KerasEngine:
    """An engine whose learning rate and count of steps are those of the model's optimizer."""

    def __init__(self, model: keras.Model) -> None:
        self._model, self._network = model, model.network

    @property
    def learning_rate(self) -> float:
        return self._model.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._model.learning_rate = rate

    @property
    def steps(self) -> int:
        return self._model.steps_taken()
