import gc
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    SHORT,
    as_options,
    build,
    command,
    label_folders,
    listed_rows,
    put,
    striped_folder,
    stripes,
)
from playwright.sync_api import sync_playwright

import trainer
from beam_pipeline.engine import fast_start
from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import planning
from beam_pipeline.sources.detect.proposals import Doubt, as_typed
from shardmill import ShardmillError

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
collect_ignore = [] if os.environ.get("SHARDMILL_RUNNERS") else ["runners"]
QUICK = """annotation_formats binary_sets corrections_files diff folders gate images inventory layouts perceptual_hash
plan quotas reconcile splits statistics tables tfrecord""".split()
SLOW_FIXTURES = {"trained", "backbones", "page", "window", "gcs_server", "s3_server"}
GUARD = Path(__file__).parent / "loopback_only"
runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join([str(GUARD), str(ROOT), str(ROOT / "tests")])
os.environ["NO_GCE_CHECK"] = "true"
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
    os.environ.pop(name, None)
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Compiling takes far longer than the few steps do.


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run only the tests of logic, which train nothing.")


def pytest_ignore_collect(collection_path, config):
    is_test = collection_path.name.startswith("test_") and collection_path.suffix == ".py"
    return (config.getoption("quick") and is_test and collection_path.stem.removeprefix("test_") not in QUICK) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if SLOW_FIXTURES.isdisjoint(item.fixturenames)]


def pytest_collection_finish():
    """TensorFlow and Beam are loaded by now. Without this, each garbage collection searches all their objects."""
    gc.freeze()
    fast_start.end_stages_promptly()


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["SHARDMILL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def advice_is_followed(monkeypatch, tmp_path_factory):
    """Whenever a test meets a refusal, the input is listed with each line of its advice, which must not fail."""
    plan = planning.plan

    def following(inputs, output, given, previous):
        try:
            return plan(inputs, output, given, previous)
        except Doubt as error:
            for flags in (as_typed(offer.flags) for offer in error.offers if len(inputs) == 1):
                assert flags in str(error)
                other_inputs, keywords = as_options(flags)
                try:
                    source = plan(other_inputs or inputs, output, given | BuildOptions.given(keywords), previous).source
                    rows = listed_rows(source, tmp_path_factory.mktemp("advice"))
                    found = ((row["kind"], row["problem"]) for row in rows)
                    assert ("input", "") in found, flags
                except ShardmillError as again:
                    pytest.fail(f"{flags} was advised, and gives: {again}")
            raise

    monkeypatch.setattr(planning, "plan", following)


@pytest.fixture
def src(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def pets(src):
    return label_folders(src, cat=10, dog=10)


@pytest.fixture
def page():
    if not BROWSER:
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)
        opened, errors = browser.new_context(viewport={"width": 390, "height": 800}).new_page(), []
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
        browser.close()
        assert not errors


@pytest.fixture
def window():
    """A page in a real window, and a function that presses real keys in it."""
    if not (BROWSER and shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("Chromium, Xvfb and xdotool are not all on PATH.")
    words = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x900x24"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            env = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
            browser = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE, headless=False, env=env)
            opened = browser.new_page()

            def xdotool(*words):
                # Without a window manager, keys go to the window under the pointer.
                subprocess.run(["xdotool", "mousemove", "5", "400", *words], env=env, check=True)

            yield opened, xdotool
            browser.close()
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `images`, their `data` and a finished `run`, and what `train` printed. One eval label is wrong."""
    home = tmp_path_factory.mktemp("trained")
    images = striped_folder(home / "images")
    put(images / "rows/<b>mislabelled.png", stripes("columns", "odd"))
    build(images, home / "data", size=16, split_by="order")
    done = command("-m", "trainer", "train", "--data", home / "data", "--run", home / "run", *SHORT)
    assert done.returncode == 0, done.stderr
    return home, done


@pytest.fixture(scope="session")
def exported(trained):
    """The model of `trained`, as an ONNX file."""
    return Path(trainer.export(trained[0] / "run", trained[0] / "model.onnx")["path"])


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """Folders with a tiny ResNet and a tiny DINOv2, of keras-hub's own classes and with random weights."""
    import keras
    import keras_hub

    home = tmp_path_factory.mktemp("backbones")
    keras.utils.set_random_seed(1)
    keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block").save_to_preset(str(home / "resnet"))
    keras_hub.layers.ResNetImageConverter(scale=[0.01, 0.02, 0.03], offset=-1.0).save_to_preset(str(home / "resnet"))
    keras_hub.models.DINOV2Backbone(14, 1, 32, 2, 64, image_shape=(518, 518, 3)).save_to_preset(str(home / "dino"))
    keras_hub.layers.DINOV2ImageConverter(scale=0.02, offset=-2.0).save_to_preset(str(home / "dino"))
    return home


@pytest.fixture(scope="session")
def gcs_server():
    from gcs_emulator import Emulator

    with Emulator() as emulator, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", emulator.address)
        yield emulator


@pytest.fixture
def bucket(gcs_server):
    """A fresh gs:// folder."""
    gcs_server.failing = gcs_server.forbidden = None
    return f"gs://{gcs_server.bucket}/{os.urandom(4).hex()}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("The tests of S3 need SeaweedFS, whose `weed` is not on the PATH.")
    from s3_server import Server

    server = Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def s3_bucket(s3_server):
    """A fresh s3:// folder."""
    return f"s3://{s3_server.bucket}/{os.urandom(4).hex()}"


@pytest.fixture(params=["bucket", "s3_bucket"], ids=["gcs", "s3"])
def any_bucket(request):
    return request.getfixturevalue(request.param)
