"""Checks a Dataflow job before it is submitted, and ships this project's code with it."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import google.auth.exceptions
import requests
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowRuntimeException
from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError
from google.api_core.exceptions import GoogleAPIError

import shardmill
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.storage.gcs import GcsStore

FAILURES = (
    AssertionError,  # Beam raises it when it gives up waiting for a job that has not ended.
    requests.RequestException,
    DataflowRuntimeException,
    DataflowJobAlreadyExistsError,
    GoogleAPIError,
    google.auth.exceptions.GoogleAuthError,
)
IN_IMAGE = "SHARDMILL_IN_IMAGE"  # Set by deploy/Dockerfile, whose workers already have the code.
_WORKER_PACKAGES = ("beam_pipeline", "shardmill")


@contextlib.contextmanager
def prepared(options: PipelineOptions, paths: list[tuple[str, Any]], packages: Sequence[str]) -> Iterator[None]:
    """Checks the options, and points them at a `setup.py` that exists for as long as the block runs."""
    _check(options.view_as(GoogleCloudOptions), paths)
    _check_image(options.view_as(WorkerOptions).sdk_container_image or "")
    if not options.view_as(TestOptions).dry_run:
        _check_staging(options.view_as(GoogleCloudOptions))
    setup = options.view_as(SetupOptions)
    setup.save_main_session = False
    if any(os.fspath(path).startswith("s3://") for _, path in paths if path):
        packages = [*packages, "boto3", "tenacity"]
    with tempfile.TemporaryDirectory() as folder:
        if setup.setup_file:
            setup.setup_file = os.path.abspath(setup.setup_file)
        elif not os.environ.get(IN_IMAGE):
            setup.setup_file = str(_project(Path(folder), packages))
        yield


def _check(cloud: GoogleCloudOptions, paths: list[tuple[str, Any]]) -> None:
    # Without a region Beam runs gcloud, and without a location it creates a bucket.
    if missing := [f"--{name}" for name in ("project", "region", "temp_location") if not getattr(cloud, name)]:
        raise UsageError(
            f"Dataflow needs {' and '.join(missing)}. Add --project=P --region=R --temp_location=gs://B/tmp."
        )
    if not all(isinstance(path, str | os.PathLike | None) for _, path in paths):
        raise UsageError("Dataflow cannot read a DataFrame on this machine. Save it as Parquet under gs:// first.")
    is_stand_in = "localhost" in (cloud.dataflow_endpoint or "")  # Beam lets one stage on this machine.
    locations = {name: getattr(cloud, name) for name in ("temp_location", "staging_location") if not is_stand_in}
    for name, path in [*paths, *locations.items()]:
        if name in locations and path and path.startswith("s3://"):
            raise UsageError(
                f"--{name}={path} is not in Cloud Storage, where Dataflow keeps its files. Give gs://B/tmp."
            )
        if path and not storage.is_remote(os.fspath(path)):
            raise UsageError(f"--{name}={path} is on this machine, where Dataflow cannot reach it. Give a gs:// path.")
    # If Beam finds neither location valid it creates a bucket, even in a dry run.
    if locations and all(PipelineOptionsValidator(cloud, None).validate_gcs_path(cloud, name) for name in locations):
        raise UsageError(
            f"--temp_location={cloud.temp_location} is not a folder in a bucket. Give gs://BUCKET/tmp, where BUCKET "
            "has three or more lower-case letters, digits, dots, dashes or underscores."
        )


def _check_image(image: str) -> None:
    """A worker refuses a job from another minor version of Python, but only once it has started and is billed."""
    own, named = sys.version_info.minor, re.search(r"py(?:thon)?3\.?(1[0-9])", image)
    if named and int(named[1]) != own:
        raise UsageError(
            f"--sdk_container_image={image} is for Python 3.{named[1]}, and this is Python 3.{own}. Build the image "
            f"with _PYTHON=3.{own}, or launch from Python 3.{named[1]}."
        )


def _check_staging(cloud: GoogleCloudOptions) -> None:
    """Beam asks for the bucket before it stages a file, and would silently retry a refusal for six minutes."""
    for name in ("temp_location", "staging_location"):
        if (path := getattr(cloud, name) or "").startswith("gs://"):
            try:
                cast(GcsStore, storage.at(path)).check_bucket(path)
            except FileNotFoundError:
                raise UsageError(f"The bucket of --{name}={path} does not exist. Check its name.") from None
            except OSError as error:
                raise ShardmillError(
                    f"--{name}={path} cannot be used. {error} Dataflow needs storage.buckets.get on that bucket, "
                    "which roles/storage.legacyBucketReader gives."
                ) from None


def _project(folder: Path, packages: Sequence[str]) -> Path:
    """Returns the checkout's `setup.py`, or else one made in `folder` around a copy of the code.

    Workers install no extras, so any further `packages` become requirements of that copy.
    """
    home = Path(shardmill.__file__).parent.parent
    if not packages and (home / "setup.py").exists() and (home / "run_local.sh").exists():
        return home / "setup.py"
    for package in _WORKER_PACKAGES:
        shutil.copytree(home / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    needs = [need for need in importlib.metadata.requires("shardmill") or [] if "extra ==" not in need]
    try:
        needs += [f"{name}=={importlib.metadata.version(name)}" for name in packages]
    except importlib.metadata.PackageNotFoundError as error:
        raise ShardmillError(f"The workers get your version of {error.name}, which is missing. Install it.") from None
    (folder / "setup.py").write_text(
        "from setuptools import find_packages, setup\n"
        f"setup(name='shardmill', version={shardmill.__version__!r}, packages=find_packages(), "
        f"package_data={{'': ['*.html', '*.css', '*.js']}}, install_requires={needs!r})\n"
    )
    return folder / "setup.py"
