"""The layers need no TensorFlow."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT

WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import pytest
options = ["-q", "-p", "no:cacheprovider", "-k", "not mixed_float16"]  # bfloat16 takes the same paths
sys.exit(pytest.main([*options, "tests/test_layers/test_layers.py", "fm_keras/layers"]))
"""


@pytest.mark.slow
def test_the_layers_pass_their_tests_on_jax_where_tensorflow_cannot_be_imported():
    on_jax = os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TENSORFLOW], cwd=ROOT, env=on_jax, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
