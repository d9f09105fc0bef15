"""Downloads from a model hub that is a folder on loopback."""

import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import timm


class Hub(SimpleHTTPRequestHandler):
    """Closes each connection, so that the client has to open one for every request."""

    def end_headers(self):
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", "2" * 40)
        super().end_headers()


@pytest.fixture
def address(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_timeout_of_years_means_waiting(tmp_path, address):
    state = timm.create_model("test_resnet").state_dict()
    (folder := tmp_path / "timm/test_resnet.r160_in1k/resolve/main").mkdir(parents=True)
    safetensors.torch.save_file(state, folder / "model.safetensors")
    script = (
        "from pathlib import Path; from shiftgauge.models import architecture, pretrained;"
        "network = architecture.Architecture(name='test_resnet.r160_in1k');"
        "pretrained.fetch(network, None, Path('fetched'))"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}
    env |= dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), "1500000000")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
    fetched = safetensors.torch.load_file(tmp_path / "fetched")
    assert fetched["conv1.0.weight"].equal(state["conv1.0.weight"])
