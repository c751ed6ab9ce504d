"""A wheel and a git install run the three jobs from elsewhere, without the extras."""

import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

from conftest import ROOT
from packaging.requirements import Requirement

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


def link_dependencies(name, target, linked):
    """Lend the new environment the declared dependencies, and nothing else, instead of downloading them again."""
    for requirement in map(Requirement, distribution(name).requires or ()):
        if requirement.name not in linked and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            linked.add(requirement.name)
            for top in {file.parts[0] for file in distribution(requirement.name).files} - {"..", "__pycache__"}:
                if not (target / top).exists():
                    (target / top).symlink_to(Path(sysconfig.get_path("purelib"), top))
            link_dependencies(requirement.name, target, linked)


def installed(package, env):
    """The package's folder in a new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", env)
    run(sys.executable, "-m", "pip", "--python", env / "bin/python", "install", "--no-deps", "--no-compile", package)
    return next(env.glob("lib/*/site-packages/fm_keras"))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_wheel_and_a_git_url_install_the_same_files_which_run_the_three_jobs(tmp_path):
    clone, env, elsewhere = tmp_path / "clone", tmp_path / "env", tmp_path / "elsewhere"
    shutil.copytree(
        ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    )
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "All", cwd=clone)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, clone)
    package = installed(next(tmp_path.glob("*.whl")), env)
    assert contents(installed(f"git+{clone.as_uri()}", tmp_path / "from_git")) == contents(package)

    link_dependencies("fm_keras", package.parent, set())
    elsewhere.mkdir()
    assert re.findall(r"the '(\w+)' extra", run(env / "bin/python", "-c", JOB, cwd=elsewhere)) == ["recall", "plot"]
    assert "rows: 1000" in run(env / "bin/fm-keras", "evaluate", "model.keras", "ads.csv", cwd=elsewhere)
