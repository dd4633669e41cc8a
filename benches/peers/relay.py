"""A relay on loopback that makes a server seem far away."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator

METHODS = (b"GET ", b"PUT ", b"POST", b"HEAD", b"DELE")


@contextlib.contextmanager
def delayed(endpoint: str, delay: float) -> Iterator[str]:
    """Give an address at which each HTTP request takes `delay` seconds longer. The bytes stay in the kernel."""
    upstream = ("127.0.0.1", int(endpoint.rsplit(":", 1)[1]))

    def carry(source: socket.socket, target: socket.socket, wait: float) -> None:
        out, into = os.pipe()
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while start := source.recv(4, socket.MSG_PEEK):
                if wait and start in METHODS:
                    time.sleep(wait)
                left = os.splice(source.fileno(), into, 1 << 20)
                while left:
                    left -= os.splice(out, target.fileno(), left)
            target.shutdown(socket.SHUT_WR)
        os.close(out)
        os.close(into)

    def accept(listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(upstream)
                for arguments in [(client, server, delay), (server, client, 0)]:
                    threading.Thread(target=carry, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
