"""The tuned script for S3, with a pool of threads: python -m benchmarks.boto3_script BUCKET IMAGES OUT SIDE"""

import concurrent.futures
import random
import sys
import zlib

import boto3
import botocore.config
from cykooz_resizer import Resizer

from benchmarks import tuned_script

THREADS, SHARD_RECORDS = 32, 250


def main(bucket, images, out, side):
    client = boto3.client("s3", config=botocore.config.Config(max_pool_connections=THREADS))
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{images}/")
    keys = [one["Key"] for page in pages for one in page["Contents"]]
    ids = {name: number for number, name in enumerate(sorted({key.split("/")[-2] for key in keys}))}
    random.Random(0).shuffle(keys)

    def row(key):
        data = client.get_object(Bucket=bucket, Key=key)["Body"].read()
        return *tuned_script.prepare(data, side, Resizer()), ids[key.split("/")[-2]]

    def upload(name, rows):
        client.put_object(Bucket=bucket, Key=name, Body=tuned_script.as_shard(one.result() for one in rows))

    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        uploads = []
        for split, is_eval in (("train", False), ("eval", True)):
            own = [key for key in keys if (zlib.crc32(key.encode()) % 10 >= 7) == is_eval]
            for start in range(0, len(own), SHARD_RECORDS):
                rows = [pool.submit(row, key) for key in own[start : start + SHARD_RECORDS]]
                uploads.append(pool.submit(upload, f"{out}/{split}-{start}.tfrecord.gz", rows))
        for one in uploads:
            one.result()


if __name__ == "__main__":
    main(*sys.argv[1:4], int(sys.argv[4]))
