"""Imports TensorFlow, and for the command line without the banners that it prints."""

import importlib
import os
import sys

_are_hidden = False


def hide() -> None:
    """Let a later `import_tensorflow` print nothing."""
    global _are_hidden
    _are_hidden = True


def import_tensorflow() -> None:
    """Import TensorFlow. No setting silences all its banners, so stderr is closed for that time if they are hidden."""
    if not _are_hidden or "tensorflow" in sys.modules:
        importlib.import_module("tensorflow")
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    sys.stderr.flush()
    real_stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            tensorflow = importlib.import_module("tensorflow")
            tensorflow.config.list_physical_devices()
    finally:
        os.dup2(real_stderr, 2)
        os.close(real_stderr)
    tensorflow.get_logger().setLevel("ERROR")
