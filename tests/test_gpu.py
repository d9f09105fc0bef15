"""Work on a GPU: simulated everywhere, and real where there is one."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from cases import model_case, run
from project import ROOT
from shiftgauge import device, gpu_check
from shiftgauge.errors import UserError


def passes(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    return done.stdout


def test_everything_on_a_simulated_gpu():
    assert "skipped" not in passes("-m", "pytest", "-n0", "--tb=short", "tests/on_simulated_gpu.py")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_gpu_agrees_with_the_cpu(tmp_path):
    assert "agrees" in passes("benchmarks/gpu.py", "--tiny", "--out", tmp_path / "gpu.md")


@pytest.fixture
def card(monkeypatch):
    """Pretend that torch counts one card, on which a kernel raises `error`."""

    def pretend(error, capability):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch, "ones", Mock(side_effect=error, return_value=torch.zeros(1)))
        monkeypatch.setattr(gpu_check, "check", gpu_check.check.__wrapped__)

    return pretend


@pytest.mark.parametrize(
    "error",
    [
        "The NVIDIA driver on your system is too old (found version 12040).",
        "CUDA error: no kernel image is available for execution on the device\nSearch for it",
    ],
)
def test_a_card_that_torch_cannot_use_gives_the_cpu_and_names_the_wheel(card, error, capsys):
    card(RuntimeError(error), (7, 0))
    assert device.default_device.__wrapped__().type == "cpu"
    said = capsys.readouterr().err
    assert error[:40] in said and "whl/cu126" in said and "torch==" not in said
    with pytest.raises(UserError, match="whl/cu126"):
        device.set_up.__wrapped__("cuda", torch.get_num_threads())


@pytest.mark.parametrize("error", [None, torch.OutOfMemoryError("CUDA out of memory.")])
@pytest.mark.parametrize(("capability", "bfloat16"), [((7, 5), False), ((8, 0), True)])
def test_a_working_card_even_if_busy_has_bfloat16_from_ampere_on(card, error, capability, bfloat16):
    card(error, capability)
    assert gpu_check.check() == ("", bfloat16)
    assert device.default_device.__wrapped__().type == "cuda"


def test_fisher_takes_attention_in_the_one_form_that_vmap_passes_through():
    class Attending(nn.Linear):
        def forward(self, x):
            if torch._C._functorch.is_functorch_wrapped_tensor(x):
                cuda = torch.backends.cuda
                fused.add(cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled())
            return super().forward(nn.functional.scaled_dot_product_attention(x, x, x).flatten(1))

    torch.manual_seed(0)
    fused, x = set(), torch.randn(2, 4, 1, 3, 2)
    assert run("fisher", model_case(Attending(6, 3), *x))["fisher_eigval_ratio"] > 0
    assert fused == {False} and torch.backends.cuda.flash_sdp_enabled()
