"""Weights in other trainers' checkpoints."""

import argparse
import os
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from project import plan_of, tiny
from shiftgauge.data.hashes import content_hash
from shiftgauge.errors import UserError
from shiftgauge.files import digest
from shiftgauge.models import tensors
from shiftgauge.models.state import fitted, read_state
from shiftgauge.workflow import stages


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


LAYOUTS = {
    "plain.pth": lambda state: state,
    "parallel.pth": lambda state: {"model": prefixed("module.", state)},
    "lightning.ckpt": lambda state: {
        "state_dict": prefixed("model.", state) | {"loss.weight": torch.ones(5)},
        "hyper_parameters": {"args": argparse.Namespace(data=Path("data"))},
    },
    "compiled.safetensors": lambda state: prefixed("net._orig_mod.", state),
    "backbone.safetensors": lambda state: prefixed("backbone.", state),
    "nested.pt": lambda state: {"model": {"state_dict": state}},
    "own key.pt": lambda state: {"learner": state, "optimizer": {0: {"step": torch.ones(1)}}},
}


def saved(path, content):
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(content, path)
    return path


def random_state(name="test_resnet", seed=0, **options):
    torch.manual_seed(seed)
    state = timm.create_model(name, num_classes=5, **options).state_dict()
    return {k: torch.rand(v.shape) if v.is_floating_point() else v for k, v in state.items()}


def backbone(tmp_path, file, name="test_resnet", **options):
    """What a study starts from, and its identity."""
    network = {"name": name, "weights": str(file), "options": options}
    plan = plan_of(tmp_path, **tiny(network=network))
    stages.run(plan.save(), "weights")
    key = plan.studies["tiny"].architectures[0].pretrained
    return tensors.read(plan.store.weights(key))[0], key


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_tensor_is_loaded_wherever_the_file_has_it(tmp_path, name):
    file = saved(tmp_path / name, LAYOUTS[name](state := random_state()))
    found, key = backbone(tmp_path, file)
    torch.testing.assert_close(found, {k: v for k, v in state.items() if not k.startswith("fc.")})
    # Under the plain identity, a store may hold a backbone that timm left random.
    plain = key == digest("test_resnet", {}, content_hash(file))
    assert plain == (name in ("plain.pth", "parallel.pth"))
    module = timm.create_model("test_resnet", num_classes=5)
    module.load_state_dict(fitted(read_state(file), module))
    torch.testing.assert_close(dict(module.state_dict()), state)


def test_position_embeddings_are_still_resized(tmp_path):
    state = random_state("test_vit")
    file = saved(tmp_path / "vit.pth", prefixed("encoder.", state))
    found, _ = backbone(tmp_path, file, "test_vit", img_size=32)
    assert found["pos_embed"].shape[1] == 5
    assert torch.equal(found["blocks.0.attn.qkv.weight"], state["blocks.0.attn.qkv.weight"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "bn1.running_var"}, "1 of.*bn1.running_var"),
        (lambda s: {k.replace(".", "_"): v for k, v in s.items()}, "lacks"),
        (lambda s: s | {"bn1.weight": torch.ones(3)}, "bn1.weight"),
        (lambda s: s | {"layer1.1.conv1.weight": torch.ones(3)}, "layer1.1.conv1.weight"),
        (
            lambda s: prefixed("student.", s) | prefixed("teacher.", random_state(seed=1)),
            "'student.' and 'teacher.'",
        ),
        (lambda s: {"epoch": 3}, "holds no weights"),
        (lambda s: nn.Linear(2, 2), "state_dict"),
    ],
)
def test_weights_that_are_not_this_whole_network_are_refused(tmp_path, change, message):
    file = saved(tmp_path / "weights.pth", change(random_state()))
    with pytest.raises(UserError, match=message):
        plan_of(tmp_path, **tiny(network={"name": "test_resnet", "weights": str(file)}))
    with pytest.raises(UserError, match=message):
        fitted(read_state(file), timm.create_model("test_resnet", num_classes=5))


def test_the_digit_network_does_not_pass_over_a_weights_file(tmp_path):
    with pytest.raises(UserError, match=r"takes no network\.weights"):
        plan_of(tmp_path, **tiny(network={"weights": "weights.pth"}))


def test_a_users_module_needs_its_head_but_not_its_wrappers_or_shared_copies():
    module = nn.Sequential(nn.DataParallel(nn.Linear(2, 2)), nn.Linear(2, 2, bias=False))
    module[1].weight = module[0].module.weight
    state = {"0._orig_mod.weight": torch.eye(2) * 2, "0._orig_mod.bias": torch.ones(2)}
    module.load_state_dict(fitted(state, module))
    assert module[1](module[0].module(torch.ones(2))).tolist() == [6, 6]
    with pytest.raises(UserError, match=r"lacks 2 of .* 2\.weight, 2\.bias"):
        fitted(state, module.append(nn.Linear(2, 3)))


def test_a_weights_file_cannot_run_code_and_a_damaged_one_is_named(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match="mkdir"):
        backbone(tmp_path, saved(tmp_path / "weights.pth", {"state_dict": Hostile()}))
    assert not (tmp_path / "ran").exists()
    file = saved(tmp_path / "cut.safetensors", {"weight": torch.ones(99)})
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"cut\.safetensors is damaged"):
        read_state(file)
