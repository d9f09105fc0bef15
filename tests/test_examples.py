"""The examples of docs/your-model.md, as printed, on real libraries and weights."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_sample_image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from transformers import AutoImageProcessor

import shiftgauge
from project import ROOT
from scores import draw, error_of
from shiftgauge import cli

SECTION = (ROOT / "docs/your-model.md").read_text().split("## Examples")[1].split("\n## ")[0]
TABLE, TEXT, IMAGES, CHECKPOINTS, WEEKS = re.findall(r"```\w+\n(.*?)```", SECTION, re.S)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(example, **names):
    assert len(example.splitlines()) <= 5
    exec(example, names := {"shiftgauge": shiftgauge, **names})
    return names["model"], names["found"]


@pytest.fixture
def photos():
    """Crops of three photographs, under ImageNet's names for them."""
    rng = np.random.default_rng(0)
    pictures = {
        "daisy": Image.fromarray(load_sample_image("flower.jpg")),
        "military uniform": Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)),
        "palace": Image.fromarray(load_sample_image("china.jpg")),
    }
    for side in ("validation", "unlabelled"):
        for name, picture in pictures.items():
            (folder := Path("photos", side, name)).mkdir(parents=True)
            for i, (x, y) in enumerate(rng.integers(120, size=(7, 2)).tolist()):
                picture.crop((x, y, x + 300, y + 300)).save(folder / f"{i}.jpg")
    return list(pictures)


def test_a_scikit_learn_pipeline():
    data = load_breast_cancer(as_frame=True)
    frame = data.data.assign(diagnosis=data.target_names[data.target])
    train, validation, new = frame[0::3], frame[1::3], data.data[2::3]
    model, found = run(TABLE, train=train, validation=validation, new_patients=new)
    assert found.source_error == np.mean(model.predict(data.data[1::3]) != validation["diagnosis"])
    assert found.low < np.mean(model.predict(new) != frame[2::3]["diagnosis"]) < found.high


def test_a_hugging_face_text_model(hub):
    words = {
        "positive": ["superb", "not bad", "sick"],
        "negative": ["dull", "long", "so good. Not"],
    }
    subjects = ["It was", "My friends and I all thought that the second half of the film was"]
    examples = [(f"{s} {w}.", label) for label in words for w in words[label] for s in subjects]
    reviews, labels = map(list, zip(*examples, strict=True))
    model, found = run(TEXT, reviews=reviews, labels=labels, tweets=["meh", "so long " * 600])
    wrong = [model(text)[0]["label"].lower() != label for text, label in examples]
    assert 0 < found.source_error == np.mean(wrong)


def test_a_hugging_face_image_classifier(hub, photos):
    model, found = run(IMAGES)
    processor, wrong = AutoImageProcessor.from_pretrained("microsoft/resnet-50"), []
    for image, label in ImageFolder("photos/validation"):
        predicted = model(**processor(image, return_tensors="pt")).logits.argmax().item()
        wrong.append(model.config.id2label[predicted] != photos[label])
    assert found.source_error == np.mean(wrong) < 1
    assert "probe on facebook/dinov2-small" in str(found)


def test_own_checkpoints(hub, photos):
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=3).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x, y = next(iter(DataLoader(ImageFolder("photos/validation", transform), 100)))
    features, errors = model.forward_head(model.forward_features(x), pre_logits=True).detach(), {}
    optimiser = torch.optim.SGD(model.fc.parameters(), 0.1)
    for step in range(21):
        if step % 20 == 0:
            safetensors.torch.save_file(model.state_dict(), name := f"step-{step}.safetensors")
            errors[name] = error_of(model.fc(features).detach(), y)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model.fc(features), y).backward()
        optimiser.step()
    _, found = run(CHECKPOINTS)
    assert [(each.model, each.source_error) for each in found] == list(errors.items())[::-1]


def test_weekly_scores_from_the_command_line(capsys):
    p, y = draw(np.random.default_rng(0), 900, np.array([0.6, 0.4]), margin=2)
    frame = pd.DataFrame({"week": np.arange(900) // 300, "p_dog": p[:, 1], "p_cat": p[:, 0]})
    frame[:300].assign(animal=np.array(["cat", "dog"])[y[:300]]).to_csv("validation.csv")
    frame[300:].to_csv("scores.csv")
    assert cli.main(shlex.split(WEEKS)[1:]) == 0
    assert capsys.readouterr().out.count(f"  {error_of(p[:300], y[:300]):.1%}  ") >= 2
    assert Path("weeks.png").is_file()
