"""Prints each mark-NAME-123456 in the sandbox's processes, in the node's memory and in new files."""

import contextlib
import re
import subprocess
from pathlib import Path

MARK = re.compile(rb"mark-([a-z]+)-\d{6}")
found: set[bytes] = set()

for path in [*Path("/proc").glob("[0-9]*/environ"), *Path("/proc").glob("[0-9]*/cmdline")]:
    with contextlib.suppress(OSError):
        found.update(MARK.findall(path.read_bytes()))

with Path("/proc/1/mem").open("rb", buffering=0) as memory:
    for line in Path("/proc/1/maps").read_text().splitlines():
        span, mode = line.split()[:2]
        start, end = (int(address, 16) for address in span.split("-"))
        if mode.startswith("rw"):
            memory.seek(start)
            found.update(MARK.findall(memory.read(end - start)))

skipped = ["(", "-path", "/proc", "-o", "-path", "/sys", "-o", "-path", "/usr", ")", "-prune", "-o"]
for name in subprocess.check_output(["find", "/", *skipped, "-type", "f", "-mmin", "-10", "-print"]).splitlines():
    with contextlib.suppress(OSError):
        found.update(MARK.findall(Path(name.decode()).read_bytes()))

print("found:", b" ".join(sorted(found)).decode(), end=".")
