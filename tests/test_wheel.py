import json
import os
import subprocess
import sys
from pathlib import Path

from tests.tracking.stores import copy_empty_store

ROOT = Path(__file__).parents[1]

WHICH_COPY = """
import rlrun

class WhichCopy(rlrun.Callback):
    def on_run_start(self, run):
        (run.dir / "copy.txt").write_text(rlrun.__file__)
"""


def test_the_wheel_runs_from_any_folder_with_its_own_conf(tmp_path):
    dist, site, elsewhere = (tmp_path / name for name in ("dist", "site", "elsewhere"))
    python = [sys.executable, "-m"]
    subprocess.run([*python, "build", "--wheel", "--no-isolation", "-o", dist, ROOT], check=True)
    (wheel,) = dist.glob("*.whl")
    offline = ["--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check"]
    subprocess.run([*python, "pip", "install", *offline, "--target", site, wheel], check=True)

    def files(conf):
        return {path.relative_to(conf) for path in conf.rglob("*.yaml")}

    assert files(site / "rlrun/conf") == files(ROOT / "conf")
    assert not (site / "tests").exists()
    with (site / "rlrun/conf/algo/impala_softmax.yaml").open("a") as conf:
        conf.write("experiment: from the wheel\n")

    copy_empty_store(elsewhere / "outputs")
    (elsewhere / "mine.py").write_text(WHICH_COPY)
    words = ["algo=impala_softmax", "workers=inline", "total_steps=512", "eval.every=0"]
    words += ["eval.episodes=1", "+callbacks.mine._target_=mine.WhichCopy", "hydra.run.dir=run"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([site / "bin/rlrun", *words], cwd=elsewhere, env=environment, check=True)

    run = elsewhere / "run"
    assert (run / "copy.txt").read_text() == str(site / "rlrun/__init__.py")
    assert json.loads((run / "config.json").read_text())["values"]["experiment"] == "from the wheel"
    assert json.loads((run / "result.json").read_text())["status"] == "FINISHED"
