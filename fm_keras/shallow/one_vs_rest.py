"""Several classes, with the weights of each in NumPy arrays."""

from fm_keras.io.atomic import PathLike
from fm_keras.shallow.model import ArrayModel
from fm_keras.storage import layout
from fm_keras.training.one_vs_rest import OneVsRest


class ArrayOneVsRest(OneVsRest):
    members: list[ArrayModel]  # type: ignore[assignment]

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        layout.save_classes([member.to_saved() for member in self.members], self.class_names, filepath, overwrite)
