"""Python imports this as it starts. It hands a command over to a server of tests/preloading.py."""

import json
import os
import socket
import sys

servers = json.loads(os.environ.get("PRELOADING_SERVERS", "{}"))
if sys.orig_argv[1:2] == ["-m"] and sys.orig_argv[2] in servers:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(servers[sys.orig_argv[2]])
        socket.send_fds(server, [b"."], [0, 1, 2])
        request = [sys.orig_argv, os.getcwd(), dict(os.environ), sys.path]  # noqa: PTH109
        server.sendall(json.dumps(request).encode() + b"\n")
        status = server.recv(1)
    os._exit(status[0] if status else 1)
