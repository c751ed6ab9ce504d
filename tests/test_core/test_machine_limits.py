"""Only training is refused for lack of memory, and a container's limits count."""

import numpy as np
import pytest
from conftest import planted

import fm_keras as fk
from fm_keras.core import memory
from fm_keras.model import config

TABLE, Y = planted(200)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fm", "fwfm"])
def test_a_model_too_large_to_train_still_loads_predicts_and_exports(name, cli, monkeypatch):
    TABLE.assign(y=Y).to_parquet("rows.parquet")
    clf = fk.FMClassifier(name, factors=8, epochs=1, l2=0).fit(TABLE, Y)
    clf.save("model.keras")
    expected, size = clf.predict_proba(TABLE)[:, 1:], 4 * clf.model_.count_params()
    monkeypatch.setattr(config, "machine_memory", lambda: 2 * size)

    model = fk.load("model.keras")
    cli("export", "model.keras", "serving")
    assert "GB of memory" in cli("train", "rows.parquet", "--label", "y", "--resume", "model.keras", status=2)
    for train in (lambda: model.fit(TABLE, Y, verbose=0), lambda: fk.FM(model.encoder, factors=8)):
        with pytest.raises(fk.InputError, match="GB of memory"):
            train()
    np.testing.assert_allclose(model.predict(TABLE), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("own_groups", "limits"),
    [
        ("0::/", {"memory.max": "5000"}),
        ("0::/jobs/7", {"jobs/memory.max": "5000", "jobs/7/memory.max": "max", "jobs/8/memory.max": "1"}),
        ("4:memory:/docker/1f\n1:cpu:/docker/1f\n0::/", {"memory/memory.limit_in_bytes": "5000"}),
        ("4:memory:/job", {"memory/memory.limit_in_bytes": str(2**63), "memory/job/memory.limit_in_bytes": "5000"}),
    ],
    ids=["v2-container", "v2-job", "v1-container", "v1-job"],
)
def test_the_memory_limit_of_a_control_group_counts(own_groups, limits, tmp_path, monkeypatch):
    for name, text in {"own": own_groups, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    assert memory.machine_memory() == 5000
