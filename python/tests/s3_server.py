"""A real S3 server on loopback, and a proxy before it that counts requests and can misbehave."""

import contextlib
import http.client
import http.server
import json
import socket
import socketserver
import subprocess
import threading
import time
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

WEED = Path(__file__).parents[2] / ".venv" / "seaweedfs" / "bin" / "weed"
KEYS = {"writer": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}
BUCKET = "bucket"


def variables(endpoint, key="writer"):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": f"{key}-secret",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def client(endpoint, **config):
    keys = {"aws_access_key_id": "writer", "aws_secret_access_key": "writer-secret", "region_name": "us-east-1"}
    return boto3.client("s3", endpoint_url=endpoint, config=botocore.config.Config(**config), **keys)


def free_ports(count):
    """They lie below the range that the system hands out, so no other test takes one before the server does."""
    ports = []
    for port in range(20_000 + threading.get_native_id() % 500 * 20, 32_000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports.append(port)
        if len(ports) == count:
            return ports


@contextlib.contextmanager
def seaweedfs(folder):
    """Start a server with one empty bucket, and give its address."""
    folder = folder.absolute()
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": f"{key}-secret"}], "actions": actions}
        for key, actions in KEYS.items()
    ]
    (folder / "keys.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = {
        **ports,
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.config": folder / "keys.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 2048,
        "volume.max": 60,
    }
    with (folder / "log").open("w") as log:
        command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        endpoint, deadline = f"http://127.0.0.1:{ports['s3.port']}", time.monotonic() + 120
        s3 = client(endpoint, retries={"total_max_attempts": 1})
        while True:
            try:
                if not s3.list_buckets()["Buckets"]:
                    s3.create_bucket(Bucket=BUCKET)
                # After its first write it holds the others for some 15 s, while it makes its volumes.
                for _ in range(3):
                    s3.put_object(Bucket=BUCKET, Key="ready", Body=bytes(10_000))
                break
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
        yield endpoint
    finally:
        server.kill()
        server.wait()


class Proxy(http.server.ThreadingHTTPServer):
    """`answer(method, path, forward)` gives each reply as a status, headers and a body."""

    request_queue_size = 64

    def __init__(self, upstream, address="127.0.0.1"):
        super().__init__((address, 0), Handler)
        self.upstream, self.endpoint = upstream, f"http://{address}:{self.server_port}"
        self.answer = lambda method, path, forward: forward()
        # The method, the path and the bytes moved, in the order of the replies.
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_bind(self):
        """The base class would ask a name server about the address."""
        socketserver.TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def moved(self, method):
        return sum(size for own, _, size in self.requests if own == method)

    def handle_error(self, *_):
        """A client that is killed leaves its connections broken."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))

        def forward():
            with contextlib.closing(http.client.HTTPConnection(self.server.upstream.removeprefix("http://"))) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                reply = server.getresponse()
                return reply.status, dict(reply.headers), reply.read()

        status, headers, content = self.server.answer(self.command, self.path, forward)
        self.server.requests.append((self.command, self.path, len(body) + len(content)))
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
