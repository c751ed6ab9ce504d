"""Factorization machines for Keras 3: a raw table goes in, one servable model comes out.

`__init__.pyi` lists the public names. Each is imported on first use, so that TensorFlow is loaded only when needed.
"""

import lazy_loader

from fm_keras.compat.moved_classes import admit_old_pickles
from fm_keras.registration import register_with_keras_when_imported

__version__ = "0.3.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_with_keras_when_imported()
admit_old_pickles()
