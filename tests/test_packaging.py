"""A wheel and a git install run the three jobs without the extras, and a web worker runs without TensorFlow."""

import configparser
import json
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from http.client import HTTPConnection
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from packaging.requirements import Requirement

import fm_keras as fk

SCORING = (ROOT / "requirements-scoring.txt").read_text().splitlines()[1:]
JOB = """
import fm_keras as fk
assert "site-packages" in fk.__file__
ads = fk.datasets.load_ads()[:1000]
ads.to_csv("ads.csv", index=False)
model = fk.FMClassifier("lr", epochs=1, l2=0.01).fit("ads.csv", "click").model_
model.save("model.keras")
model.export("serving/1")
assert 1 <= fk.FMRegressor().fit(fk.datasets.load_ratings(), "rating").predict([{"user": "Alice", "item": "E"}]) <= 5
clicks = fk.datasets.load_shop().query("click == 1")[:200]
assert len(fk.Recommender().fit(clicks).recommend(["u7"], k=3)) == 3
one_ad = ads[["ad"]][:1]
for needs_extra in (lambda: fk.Retriever(model, one_ad, "ad", "hnsw"), lambda: fk.plots.prediction(model, ads)):
    try:
        needs_extra()
    except ImportError as error:
        print(error)
"""


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def link_dependencies(requirements, target, linked):
    """Lend the new environment these packages and theirs, and nothing else, instead of downloading them again."""
    for requirement in map(Requirement, requirements or ()):
        if requirement.name not in linked and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            linked.add(requirement.name)
            for top in {file.parts[0] for file in distribution(requirement.name).files} - {"..", "__pycache__"}:
                if not (target / top).exists():
                    (target / top).symlink_to(Path(sysconfig.get_path("purelib"), top))
            link_dependencies(distribution(requirement.name).requires, target, linked)


def installed(package, env):
    """The package's folder in a new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", env)
    run(sys.executable, "-m", "pip", "--python", env / "bin/python", "install", "--no-deps", "--no-compile", package)
    return next(env.glob("lib/*/site-packages/fm_keras"))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the project's files, with a wheel built from it beside it."""
    clone = tmp_path_factory.mktemp("packaging") / "clone"
    shutil.copytree(
        ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    )
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "All", cwd=clone)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", clone.parent, clone)
    return clone


@pytest.mark.slow
def test_the_wheel_and_a_git_url_install_the_same_files_which_run_the_three_jobs(clone, tmp_path):
    env, elsewhere = tmp_path / "env", tmp_path / "elsewhere"
    package = installed(next(clone.parent.glob("*.whl")), env)
    assert contents(installed(f"git+{clone.as_uri()}", tmp_path / "from_git")) == contents(package)

    link_dependencies(distribution("fm_keras").requires, package.parent, set())
    elsewhere.mkdir()
    assert re.findall(r"the '(\w+)' extra", run(env / "bin/python", "-c", JOB, cwd=elsewhere)) == ["recall", "plot"]
    assert "rows: 1000" in run(env / "bin/fm-keras", "evaluate", "model.keras", "ads.csv", cwd=elsewhere)


def test_the_scoring_requirements_are_all_but_tensorflow():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert [line for line in setup["options"]["install_requires"].split() if "tensorflow" not in line] == SCORING


@pytest.mark.slow
def test_the_manuals_web_worker_ranks_in_an_install_without_tensorflow(clone, tmp_path):
    package, python = installed(next(clone.parent.glob("*.whl")), tmp_path / "env"), tmp_path / "env/bin/python"
    link_dependencies([*SCORING, "gunicorn"], package.parent, set())
    assert not list(package.parent.glob("tensorflow*"))
    ads = fk.datasets.load_ads()[:2000]
    rows, shared = ads.drop(columns="click"), ["user", "country", "day"]
    clf = fk.FMClassifier(crosses=[("country", "ad_type")], random_state=0).fit(rows, ads["click"])
    clf.save(tmp_path / "model.keras")
    section = (ROOT / "docs/serving.md").read_text().split("## Serve from Python")[1]
    (tmp_path / "worker.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])

    context, candidates = rows[shared].iloc[0].to_dict(), rows.drop(columns=shared)[:50]
    candidates.to_csv(tmp_path / "private.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def post(candidates):
            connection = HTTPConnection(*listener.getsockname(), timeout=120)
            connection.request("POST", "/", json.dumps({"context": context, "candidates": candidates}))
            response = connection.getresponse()
            return response.status, json.load(response)

        command = [python, "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", "--timeout", "120", "worker:app"]
        server = subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()], env={"HOME": tmp_path})
        try:
            (status, answer), lacking = post(candidates.to_dict("records")), post([{"ad": "ad01"}])
            paths = post("private.csv"), post(["private.csv"])
        finally:
            server.terminate(), server.wait()
    assert status == 200 and lacking[0] == 400 and "'ad_type'" in lacking[1]["error"]
    assert [status for status, _ in paths] == [400, 400]
    np.testing.assert_allclose(answer["scores"], clf.predict_proba(candidates.assign(**context))[:, 1], atol=1e-6)
