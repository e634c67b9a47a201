"""SeaweedFS, a real S3 server, on loopback. Its program is called `weed`."""

import json
import socket
import subprocess

import boto3
import botocore.config
import botocore.exceptions
import tenacity

ALL_RIGHTS, FEW_RIGHTS = "made-up-key", "made-up-key-with-few-rights"
SECRET = "made-up-secret"


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class Server:
    bucket = "test-bucket"

    def __init__(self, folder):
        self._folder, ports = folder, iter(free_ports(8))
        parts = ("master", "volume", "filer", "s3")
        self._ports = {f"{part}.{kind}": next(ports) for part in parts for kind in ("port", "port.grpc")}
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": ALL_RIGHTS,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        rights = {ALL_RIGHTS: ["Admin"], FEW_RIGHTS: ["Read", "Write", "List"]}
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
            for key, actions in rights.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        settings = botocore.config.Config(retries={"total_max_attempts": 1})
        self.client = boto3.Session(ALL_RIGHTS, SECRET).client(
            "s3", endpoint_url=self.environment["AWS_ENDPOINT_URL"], config=settings
        )

    def start(self):
        flags = {"dir": self._folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.config": self._folder / "s3.json"}
        flags |= {"s3.port.iceberg": 0, "master.telemetry": "false", "master.electionTimeout": "1s", **self._ports}
        flags |= {"master.volumeSizeLimitMB": 1024, "volume.max": 32, "volume.preStopSeconds": 0}
        with open(self._folder / "log", "ab") as log:
            words = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
            self._process = subprocess.Popen(words, cwd=self._folder, stdout=log, stderr=log)
        self._wait_until_it_stores()

    @tenacity.retry(wait=tenacity.wait_fixed(0.3), stop=tenacity.stop_after_delay(120), reraise=True)
    def _wait_until_it_stores(self):
        if not self.client.list_buckets()["Buckets"]:
            self.client.create_bucket(Bucket=self.bucket)
        self.client.put_object(Bucket=self.bucket, Key="ready", Body=bytes(4096))

    def stop(self):
        self._process.kill()
        self._process.wait()

    def deny(self, action, path):
        """Sets a bucket policy, which holds for the key FEW_RIGHTS."""
        resource = f"arn:aws:s3:::{path.removeprefix('s3://')}"
        statement = {"Effect": "Deny", "Principal": "*", "Action": action, "Resource": resource}
        policy = {"Version": "2012-10-17", "Statement": [statement]}
        self.client.put_bucket_policy(Bucket=self.bucket, Policy=json.dumps(policy))
