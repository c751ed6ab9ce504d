"""What the user should know about their data, although the work can go on."""

import inspect
import warnings
from pathlib import Path

PACKAGE_FOLDER = str(Path(__file__).parent.parent)


class DataWarning(UserWarning):
    """Something in the data may not be what you meant. The message names the column or the row.

    The command line prints these on stderr. In Python, `warnings.simplefilter("error", fk.DataWarning)`
    makes them errors, and `"ignore"` hides them.
    """


# Python would show a text only once, but in a daily job it matters every day. The user's own filters come first.
warnings.simplefilter("always", DataWarning, append=True)


def warn(message: str) -> None:
    """Warn, pointing at the line of the user's code that led here."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)
