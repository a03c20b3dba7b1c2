import shutil
from pathlib import Path

from sem_nerf_ros.evaluation import runs


def test_cached_results_depend_on_every_module(tmp_path, monkeypatch):
    package = tmp_path / "package"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(runs.__file__).parents[1], package, ignore=ignored)
    monkeypatch.setattr(runs, "__file__", str(package / "evaluation" / "runs.py"))
    checksum = runs._compute_code_checksum.__wrapped__()
    (package / "core" / "geometry" / "poses.py").write_text("")
    assert runs._compute_code_checksum.__wrapped__() != checksum
