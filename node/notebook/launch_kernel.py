"""Runs ipykernel so that a cell's output is whole when the kernel reports idle.

The argument is the connection file. A byte on descriptor 3 tells the node that the
sockets are bound, and the kernel exits when the node's end of it closes.
"""

from __future__ import annotations

import codecs
import json
import logging
import os
import select
import sys
import threading
from typing import Any

import zmq
from ipykernel import zmqshell
from ipykernel.iostream import OutStream
from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

LINK = 3
CHUNK = 1 << 18
MAX_MESSAGE = 32 << 20


class Stream(OutStream):
    """Sends text in bounded pieces, and makes a flood wait for its reader."""

    unsent = 0
    # A plain attribute. ipykernel's property gives a thread's output to the cell that
    # started the thread, and that cell has had its reply.
    parent_header: Any = None

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        for start in range(0, len(text), CHUNK):
            piece = text[start : start + CHUNK]
            super().write(piece)
            self.unsent += len(piece)
            if self.unsent >= CHUNK:
                self.unsent = 0
                self.flush()
        return len(text)

    def fileno(self) -> int:
        return 1 if self.name == "stdout" else 2


class App(IPKernelApp):
    def init_iopub(self, context: zmq.Context[Any]) -> None:
        # By default a full queue drops messages, the one that ends a cell among them.
        context.setsockopt(zmq.SNDHWM, 16)
        super().init_iopub(context)
        del context.sockopts[zmq.SNDHWM]
        self.iopub_thread.socket.setsockopt(zmq.XPUB_NODROP, 1)


class Capture:
    """Copies what C code and child processes write to a descriptor into the cell.

    ipykernel's own capture can lag behind the cell's end, and stops at a bad byte.
    """

    def __init__(self, descriptor: int, stream: Any) -> None:
        self.pipe, writer = os.pipe()
        os.dup2(writer, descriptor)
        os.close(writer)
        os.set_blocking(self.pipe, False)
        self.stream = stream
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.lock = threading.Lock()

    def drain(self) -> bool:
        """Empties the pipe, and returns whether it is still open."""
        with self.lock:
            try:
                data = os.read(self.pipe, CHUNK)
            except BlockingIOError:
                return True
            self.stream.write(self.decoder.decode(data))
            return bool(data)


def watch(captures: dict[int, Capture]) -> None:
    pipes = list(captures)
    while True:
        for ready in select.select([LINK, *pipes], [], [])[0]:
            if ready == LINK:
                os._exit(0)
            if not captures[ready].drain():
                pipes.remove(ready)


def bound_messages(session: Any) -> None:
    usual = session.pack

    def pack(content: dict[str, Any]) -> bytes:
        try:
            packed: bytes = usual(content)
        except UnicodeEncodeError:
            packed = json.dumps(content, default=str).encode()
        if len(packed) <= MAX_MESSAGE:
            return packed
        notice = f"[An output of {len(packed)} bytes was left out. Write it to a file.]"
        if "traceback" in content:
            content = {**content, "evalue": notice, "traceback": [content["ename"], notice]}
        elif "data" in content:
            content = {**content, "data": {"text/plain": notice}, "metadata": {}}
        return json.dumps(content, default=str).encode()

    session.pack = pack


def main() -> None:
    connection_file = sys.argv.pop()
    sys.argv[0] = "ipykernel"
    os.set_inheritable(LINK, False)
    # ipykernel picks the inline backend unless the image has chosen another.
    os.environ.pop("MPLBACKEND", None)
    # The home folder may be the workspace, or missing.
    os.environ.setdefault("IPYTHONDIR", os.path.dirname(connection_file))

    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.display_page = True
    app = App.instance(
        config=config,
        connection_file=connection_file,
        outstream_class="__main__.Stream",
        capture_fd_output=False,
        log_level=logging.CRITICAL,
    )
    bound_messages(app.session)
    app.initialize([])

    # A !command gets a terminal, where a prompt would wait for ever.
    system = zmqshell.system
    zmqshell.system = lambda command: system("exec </dev/null; " + command)

    captures = [Capture(1, sys.stdout), Capture(2, sys.stderr)]

    def drain() -> None:
        for capture in captures:
            capture.drain()

    app.shell.events.register("post_execute", drain)
    threading.Thread(target=watch, args=({c.pipe: c for c in captures},), daemon=True).start()
    os.write(LINK, b"\n")
    app.start()


main()
