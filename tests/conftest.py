import os
import runpy
from pathlib import Path

import pytest
from helpers import ROOT, label_folders

GUARD = Path(__file__).parent / "loopback_only"
runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join([str(GUARD), str(ROOT)])
os.environ["NO_GCE_CHECK"] = "true"
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["SHARDMILL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def src(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def pets(src):
    return label_folders(src, cat=10, dog=10)


@pytest.fixture(scope="session")
def gcs_server():
    from gcs_emulator import Emulator

    with Emulator() as emulator, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", emulator.address)
        yield emulator


@pytest.fixture
def bucket(gcs_server):
    """A fresh gs:// folder."""
    gcs_server.failing = None
    return f"gs://{gcs_server.bucket}/{os.urandom(4).hex()}"
