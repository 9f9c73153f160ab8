"""A proxy on loopback that can drop its connections, or answer as a Space that is waking does."""

import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


def pipe(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Handler(BaseRequestHandler):
    def handle(self):
        if self.server.waking:
            status = self.server.waking.pop()
            self.request.recv(1 << 16)
            head = f"HTTP/1.1 {status} Waking\r\ncontent-type: text/html\r\nconnection: close"
            self.request.sendall(f"{head}\r\n\r\n<html>Starting</html>".encode())
            return
        with socket.create_connection(("127.0.0.1", self.server.target)) as behind:
            self.server.open.append(behind)
            threading.Thread(target=pipe, args=(self.request, behind), daemon=True).start()
            pipe(behind, self.request)


class Proxy(ThreadingTCPServer):
    daemon_threads = True

    def drop(self):
        while self.open:
            with suppress(OSError):
                self.open.pop().shutdown(socket.SHUT_RDWR)


@contextmanager
def before(url):
    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        proxy.target, proxy.open, proxy.waking = int(url.rpartition(":")[2]), [], []
        proxy.url = f"http://127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
