"""The groups of options with which `train` and `compare` fill in the `Options` of a training."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from fm_keras.cli.common import Threads, split
from fm_keras.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SharedOptions:
    """The options that `train` and `compare` both have."""

    time: Annotated[
        str | None,
        Option(metavar="COL", help="Validate on the newest rows. By default a date in whose order the rows are."),
    ] = None
    no_time: Annotated[bool, Option("--no-time", help="Validate on random rows, whatever their order.")] = False
    factors: Annotated[int | None, Option(metavar="K", help="The length of the vectors.")] = None
    epochs: Annotated[
        int | None, Option(metavar="N", help="Train exactly this long. By default early stopping decides.")
    ] = None
    threads: Threads = None
    seed: Annotated[int, Option(min=0, metavar="N", help="Fixes every random choice.")] = 0

    def arguments(self) -> dict[str, Any]:
        """These options as the arguments of `Options`."""
        if self.time and self.no_time:
            raise InputError("--time and --no-time cannot both be given.")
        as_given = {name: value for name, value in vars(self).items() if not name.startswith("no_")}
        return as_given | {"time": False if self.no_time else self.time}


@dataclass(frozen=True, kw_only=True)
class TrainOptions(SharedOptions):
    """The options of `train` that `Options` has too, in the forms that a shell can give."""

    force: Annotated[bool, Option("--force", help="With --resume: learn rows that look impossible, too.")] = False
    negative_rate: Annotated[float | None, Option(help="The share of the negatives that the file kept.")] = None
    solver: Annotated[str, Option(metavar="auto|adagrad|gibbs", help="For lr, fm and ffm.")] = "auto"
    implicit: Annotated[str, Option(metavar="USER,ITEM", help="Add what each user rated, and who rated each item.")] = (
        ""
    )
    l2: Annotated[
        str | None, Option(metavar="X", help="The L2 penalty: a number, or JSON as printed. By default it is tuned.")
    ] = None
    learning_rate: Annotated[float | None, Option(metavar="X", help="The size of the first steps.")] = None
    init_stddev: Annotated[float | None, Option(metavar="X", help="The first vectors' standard deviation.")] = None
    members: Annotated[int | None, Option(metavar="N", help="The size of the ensemble that shares the factors.")] = None
    linear_share: Annotated[float | None, Option(metavar="X", help="1 leaves the vectors out; 0 keeps them.")] = None
    crosses: Annotated[
        str | None,
        Option(metavar="auto|A*B,...", help="Columns to cross, or JSON as printed. By default they are found."),
    ] = None
    no_crosses: Annotated[bool, Option("--no-crosses", help="Take no crosses.")] = False
    blend: Annotated[str, Option(metavar="JSON", help="How the score's parts are put together, as printed.")] = "{}"
    loss: Annotated[str | None, Option(metavar="squared_error|poisson", help="For a regression.")] = None
    batch_size: Annotated[int | None, Option(help="For models that train in TensorFlow.")] = None
    monitor: Annotated[str, Option(metavar="loss|auc", help="The validation metric.")] = "loss"
    model_options: Annotated[str, Option(metavar="JSON", help='The builder\'s own, such as {"hidden": [64]}.')] = "{}"

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {
            "negative_rate": 1.0 if self.negative_rate is None else self.negative_rate,
            "implicit": split(self.implicit) or None,
            "l2": _number_or_text(self.l2),
            "crosses": _crosses(self.crosses, self.no_crosses),
            "blend": _json_object("--blend", self.blend),
            "model_options": _json_object("--model-options", self.model_options),
        }


def _crosses(text: str | None, no_crosses: bool) -> Any:
    if text and no_crosses:
        raise InputError("--crosses and --no-crosses cannot both be given.")
    if text is None or text == "auto":
        return False if no_crosses else text
    if not text.startswith("["):
        return [[name.strip() for name in one.split("*")] for one in split(text)]
    try:
        return json.loads(text)
    except ValueError:
        raise InputError(f'--crosses takes auto, A*B,C*D, or JSON such as [["A", "B"]], not {text}') from None


def _number_or_text(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _json_object(option: str, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError):
        raise InputError(f'{option} must be a JSON object, such as {{"name": [64]}}, not {text}') from None
