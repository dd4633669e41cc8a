"""Hosts as network namespaces, each with a disk of its own, and an S3 server that they reach over a bridge.

It is run as a script, in namespaces of its own that hold the bridge, the server and torchrun's rendezvous.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import s3_server
from torch.distributed import TCPStore

RENDEZVOUS, BUCKET_ADDRESS, URL = "10.0.0.100", "10.0.0.200", f"s3://{s3_server.BUCKET}/run"
JOB = Path(__file__).with_name("host_job.py")


def sh(line):
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


class Host:
    """Its disk is mounted at the same path as every other host's."""

    def __init__(self, folder, number, endpoint):
        self.folder, self.name, self.endpoint = folder, f"host{number}", endpoint
        self.address, self.disk, self.agent = f"10.0.0.{number}", folder / f"disk{number}", None
        sh(f"ip netns add {self.name} && ip link add {self.name} type veth peer name eth0 netns {self.name}")
        sh(f"ip link set {self.name} master hub up")
        for line in "link set lo up", f"addr add {self.address}/24 dev eth0", "link set eth0 up":
            self.ip(line)

    def ip(self, line):
        sh(f"ip -n {self.name} {line}")

    def start(self, job, control, *arguments):
        self.disk.mkdir(exist_ok=True)
        sh(f"ip link set {self.name} up")
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
        torchrun += ["--max-restarts=20", f"--local-addr={self.address}", "--rdzv-backend=c10d", f"--rdzv-id={job}"]
        torchrun += [f"--rdzv-endpoint={RENDEZVOUS}:29400", "--rdzv-conf=is_host=0", JOB, control, *arguments]
        mount = ["sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', self.disk, self.folder / "scratch"]
        variables = {"GLOO_SOCKET_IFNAME": "eth0", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        with (self.folder / f"{self.name}.log").open("a") as log:
            self.agent = subprocess.Popen(
                ["ip", "netns", "exec", self.name, *mount, *torchrun],
                env=os.environ | variables | s3_server.variables(self.endpoint),
                stdout=log,
                stderr=log,
            )

    def kill(self):
        """Only this script has started processes in the host's namespace."""
        while pids := sh(f"ip netns pids {self.name}").split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
        if self.agent:
            self.agent.wait()

    def lose(self, silently=False):
        """A host that is lost silently closes no connection, so that the others can only time out."""
        if silently:
            sh(f"ip link set {self.name} down")
        self.kill()
        shutil.rmtree(self.disk)


def until(condition, hosts, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "nothing has happened"
        assert all(host.agent.poll() in (None, 0) for host in hosts), "torchrun has given up"
        time.sleep(0.05)


def finish(hosts, control):
    until(lambda: all(host.agent.poll() == 0 for host in hosts), hosts)
    return [(control / f"digest-{rank}").read_text() for rank in range(4)]


def scenario(folder, hosts, proxies):
    first, second = hosts
    (calm := folder / "calm").mkdir()
    for host in hosts:
        host.start("calm", calm, calm / "run")
    facts = {"calm": finish(hosts, calm)}

    (control := folder / "control").mkdir()
    job = "job", control, folder / "scratch" / "run", URL
    for place in "training-8", "commit-15", "training-16", "reach-21", "outage-21":
        (control / f"stop-in-{place}").touch()

    def halted(place):
        until(lambda: len(list(control.glob(f"stopped-in-{place}-*"))) == 4, hosts)

    def go_on(place):
        (control / f"stop-in-{place}").unlink()

    def resumes():
        return [int(line) for line in (control / "resumes").read_text().split()]

    for host in hosts:
        host.start(*job)
    halted("training-8")
    second.lose(silently=True)
    go_on("training-8")
    started = time.monotonic()
    until(lambda: len(sh(f"ip netns pids {first.name}").split()) == 1, [first])
    facts["seconds until the other host's workers had ended"] = time.monotonic() - started
    proxies[1].requests.clear()
    second.start(*job)

    halted("commit-15")
    facts["downloaded by the new host"] = proxies[1].moved("GET")
    first.lose()
    go_on("commit-15")
    first.start(*job)

    halted("training-16")
    uploading, lost = threading.Event(), threading.Event()

    def hold_the_last_upload(method, path, forward):
        if method == "PUT" and "/packs/" in path and not lost.is_set():
            uploading.set()
            lost.wait()
            return 500, {}, b""
        return forward()

    proxies[1].answer = hold_the_last_upload
    go_on("training-16")
    until(uploading.is_set, hosts)
    second.lose()
    lost.set()
    second.start(*job)

    halted("reach-21")
    # What it sends to the bucket now goes nowhere.
    second.ip(f"neigh replace {BUCKET_ADDRESS} lladdr 02:00:00:00:00:01 dev eth0 nud permanent")
    go_on("reach-21")
    halted("outage-21")
    facts["failures"] = [(control / f"failure-{rank}").read_text().split("\n", 2) for rank in range(4)]
    second.ip(f"neigh del {BUCKET_ADDRESS} dev eth0")
    go_on("outage-21")

    facts |= {"disturbed": finish(hosts, control), "resumes": resumes()}
    facts["uploaded"] = [proxy.moved("PUT") for proxy in proxies]
    reader = {"env": os.environ | s3_server.variables(proxies[0].endpoint), "capture_output": True, "text": True}
    for name, arguments in {"verify": ["verify", URL], "diff": ["diff", calm / "run", URL]}.items():
        done = subprocess.run([sys.executable, "-m", "lastgood", *arguments], **reader)
        facts[name] = done.returncode, done.stdout + done.stderr
    return facts


def main(folder):
    sh("mount -t tmpfs tmpfs /run && ip link set lo up && ip link add hub type bridge && ip link set hub up")
    for address in RENDEZVOUS, BUCKET_ADDRESS:
        sh(f"ip addr add {address}/24 dev hub")
    for name in "server", "scratch":
        (folder / name).mkdir()
    _rendezvous = TCPStore(RENDEZVOUS, 29400, is_master=True, wait_for_workers=False)
    with s3_server.seaweedfs(folder / "server") as endpoint, contextlib.ExitStack() as stack:
        proxies = [s3_server.Proxy(endpoint, BUCKET_ADDRESS) for _ in range(2)]
        hosts = [Host(folder, number, proxy.endpoint) for number, proxy in enumerate(proxies, 1)]
        for host in hosts:
            stack.callback(host.kill)
        (folder / "facts").write_text(json.dumps(scenario(folder, hosts, proxies)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
