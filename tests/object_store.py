"""A throw-away S3 server on loopback: SeaweedFS, which checks signatures and rights as Amazon's does."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from postgres_server import free_port
from waiting import until

MISSING = "SeaweedFS is not installed (conda-forge: seaweedfs)"


def program():
    return shutil.which("weed", path=os.pathsep.join([f"{sys.prefix}/seaweedfs/bin", os.environ["PATH"]]))


class ObjectStore:
    """Its bucket `lab` exists. `admin` may do anything, `writer` may use that bucket, and `reader` may read it."""

    def __init__(self):
        import s3fs

        self._secret, folder = secrets.token_hex(12), Path(tempfile.mkdtemp(prefix="labwarden-s3-"))
        rights = {"admin": ["Admin"], "writer": ["Read:lab", "Write:lab", "List:lab"], "reader": ["Read:lab"]}
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": self._secret}], "actions": actions}
            for name, actions in rights.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        options = {"ip": "127.0.0.1", "dir": folder, "s3.config": folder / "s3.json", "s3.port.iceberg": 0, **ports}
        options |= {"master.telemetry": "false", "master.peers": "none", "master.volumeSizeLimitMB": 64}
        options |= {"volume.max": 50, "volume.minFreeSpace": 0}
        options |= {f"{part}.localSocket": folder / f"{part}.socket" for part in ("filer", "s3")}
        command = [program(), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with open(folder / "log", "w") as log:
            # A young server waits 15 s before it makes a second volume.
            environment = {**os.environ, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
            self._process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        self._folder, self.url = folder, f"http://127.0.0.1:{ports['s3.port']}"
        try:
            until(lambda: (folder / "s3.socket").exists() or self._process.poll() is not None, 120)
            assert self._process.poll() is None, (folder / "log").read_text()
            self.files = s3fs.S3FileSystem(key="admin", secret=self._secret, endpoint_url=self.url)
            self.files.call_s3("create_bucket", Bucket="lab")
        except BaseException:
            self.close()
            raise

    def environment(self, who):
        """All that a client needs, so that it looks for no credentials or endpoint elsewhere."""
        return {
            "AWS_ACCESS_KEY_ID": who,
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
        }

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
