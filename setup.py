"""Declares the project. Dataflow's `--setup_file` runs this too, to ship the code to its workers."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.search(r'__version__ = "(.+)"', (HERE / "shardmill" / "__init__.py").read_text())[1]

setup(
    name="shardmill",
    version=VERSION,
    description="Raw images to sharded TFRecords with Apache Beam, and a trainer that reads them.",
    python_requires=">=3.11,<3.14",  # Beam sets the lower end, and TensorFlow the upper.
    packages=find_packages(include=["beam_pipeline*", "shardmill*", "trainer*"]),
    package_data={"": ["*.html", "*.css", "*.js"]},
    entry_points={"console_scripts": ["shardmill = shardmill.commands:main", "shardmill-trainer = trainer.cli:main"]},
    install_requires=[
        "apache-beam[gcp]>=2.78,<3",
        "build>=1.2",  # With setuptools, packs the code for Dataflow.
        "cloudpickle>=3",
        "cykooz.resizer>=4,<5",
        "duckdb>=2",  # Evaluates --where and --holdout.
        "google-api-core",
        "google-auth",
        "google-cloud-storage>=3",
        "google-crc32c>=1.5",
        "isal>=1.7",
        "jinja2>=3.1",
        "keras>=3.12,<3.17",  # The trainer uses the private `_momentums`, `_learning_rate` and `_flatten_layers`.
        "loky>=3.5",
        "msgpack>=1",
        "msgspec>=0.19",
        "numpy>=2",
        "opencv-python-headless>=4.10",  # Finds cropped and tilted copies.
        "pandas>=2.2",
        "pillow>=12",
        "protobuf",
        "psutil",
        "pyarrow>=19.0.1",
        "pycocotools>=2.0.9",  # Draws polygons and run lengths exactly as COCO means them.
        "python-dateutil",
        "pyyaml",
        "regex",  # Unlike `re`, it can give up on a match that takes too long.
        "requests",
        "scipy",
        "setuptools>=68",
        "simplejpeg>=1.9",
        "tensorflow>=2.21,<2.22",
        "tensorflow-metadata",
        "tfx-bsl>=1.21,<1.22",
        "tqdm>=4.66",
        "xxhash>=3.4",
    ],
    extras_require={
        "demo": ["mlxtend"],
        "gpu": ["tensorflow[and-cuda]; sys_platform == 'linux'"],
        "heic": ["pillow-heif"],
        "litert": ["ai-edge-litert"],
        "onnx": ["onnxruntime", "tf2onnx>=1.17"],
        # keras-hub 0.32 fails to import on Keras 3.16.
        "pretrained": ["keras-hub>=0.32,<0.33", "keras<3.16", "huggingface_hub", "safetensors", "ai-edge-litert"],
        "s3": ["boto3>=1.36", "tenacity>=8"],
        "test": [
            "dask[distributed]",
            "gcp-storage-emulator",
            "import-linter",
            "importlib_resources",
            "jax",
            "mypy",
            "playwright",
            "py-spy",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "ruff",
            "tensorflow-datasets",
            "types-pyyaml",
        ],
    },
)
