"""moto, and an environment in which boto3 can reach nothing else."""

import os

import httpx

from tests.servers.install import program
from tests.servers.process import Server

REGION = "us-east-1"


def dummy_environment():
    return {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        # Nothing listens on port 0, so a test that forgets its server fails on this machine.
        "AWS_ENDPOINT_URL": "http://127.0.0.1:0",
    }


class Moto(Server):
    ready_path = "/moto-api/"

    def command(self):
        return [program("moto_server"), "--host", "127.0.0.1", "--port", str(self.port)]

    def environment(self):
        return dummy_environment() | {"AWS_ENDPOINT_URL": self.url}

    def reset(self):
        url = f"{self.url}/moto-api/reset"
        httpx.post(url, trust_env=False, verify=False, timeout=60).raise_for_status()
