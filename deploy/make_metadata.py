"""Prints the Flex Template's metadata from the options: python deploy/make_metadata.py > deploy/metadata.json"""

import dataclasses
import json

from beam_pipeline.options import BuildOptions

INPUT = "A folder of images, an archive, a table, or files of records. By default the recipe's."


def parameter(name: str, help: str, **more: object) -> dict[str, object]:
    return {"name": name, "label": name.replace("_", " ").capitalize(), "helpText": help, **more}


def metadata() -> dict[str, object]:
    in_gcs = ["^gs://.+"]
    return {
        "name": "Shardmill",
        "description": "Builds the next version of a TFRecord dataset from images or a table.",
        "parameters": [
            parameter("input", INPUT, regexes=in_gcs, isOptional=True),
            parameter("output", "A new folder, or a dataset that was built before.", regexes=in_gcs),
            parameter("sdk_container_image", "The workers' image: give the template's own."),
            *(
                parameter(field.name, field.metadata["help"], isOptional=True)
                for field in dataclasses.fields(BuildOptions)
                if field.name != "workers"  # Dataflow sizes its own pool.
            ),
        ],
    }


if __name__ == "__main__":
    print(json.dumps(metadata(), indent=2))
