"""Starts Snakemake and its jobs by forking a process that has imported their libraries already.

A tiny study spends most of its time importing torch, pandas and Snakemake again for each job.
Here each job is still a process of its own, with its own folder, variables and output, and it
imports shiftgauge anew. But it shares its hash seed with the others, and signals do not reach it.
"""

import atexit
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

JOB = "shiftgauge.workflow"
LIBRARIES = {
    "snakemake": ["snakemake.cli", "snakemake.report.html_reporter", "smart_open", "pydantic.main"],
    JOB: [
        "matplotlib.backends.backend_agg",
        "matplotlib.backends.backend_pdf",
        "matplotlib.figure",
        "pandas",
        "pyarrow.parquet",
        "pydantic.main",
        "scipy.stats",
        "torch._dynamo",
    ],
}
# What a job sets before it imports its libraries.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def with_preloading(env):
    """These variables, and those under which `python -m` goes through the servers."""
    if sys.platform != "linux":  # elsewhere, system libraries do not survive a fork
        return env
    path = filter(None, [env.get("PYTHONPATH"), str(Path(__file__).with_name("preloaded"))])
    return env | {"PYTHONPATH": os.pathsep.join(path), "PRELOADING_SERVERS": json.dumps(servers())}


@cache
def servers():
    """Starts a server for each module, and gives their addresses."""
    folder = tempfile.mkdtemp()  # private, and a path short enough for a socket
    atexit.register(shutil.rmtree, folder)
    addresses = {module: f"{folder}/{module}" for module in LIBRARIES}
    for module, address in addresses.items():
        env = os.environ | {"TMPDIR": folder} | (ONE_THREAD if module == JOB else {})
        command = [sys.executable, __file__, module, address]
        server = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
        assert server.stdout.readline() == b"listening\n"
    return addresses


def run_as(streams, command, folder, env, path):
    """Become the process that asked, and run its `python -m`."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.orig_argv, sys.argv, sys.path[:] = command, command[2:], [folder, *path]
    runpy.run_module(command[2], run_name="__main__", alter_sys=True)


class Command(socketserver.StreamRequestHandler):
    def handle(self):
        streams = socket.recv_fds(self.connection, 1, 3)[1]
        arguments = streams, *json.loads(self.rfile.readline())
        process = multiprocessing.get_context("fork").Process(target=run_as, args=arguments)
        process.start()
        process.join()
        self.wfile.write(bytes([process.exitcode % 256]))


def serve(module, address):
    tests = os.getppid()
    server = socketserver.ForkingUnixStreamServer(address, Command)
    server.timeout = 1
    print("listening", flush=True)
    gc.set_threshold(100_000)
    for name in LIBRARIES[module]:
        importlib.import_module(name)
    assert "shiftgauge" not in sys.modules  # a test may run an edited copy
    gc.freeze()
    while os.getppid() == tests:
        server.handle_request()
        server.collect_children()
    os._exit(0)  # or Triton lists the frozen objects as leaks


if __name__ == "__main__":
    serve(*sys.argv[1:])
