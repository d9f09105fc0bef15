"""Models that shiftgauge did not make, each against a plain loop over the same model."""

import copy
import random
import threading

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn
from torch.jit._script import script  # public before torch 2.16
from torch.jit._trace import trace
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, transforms

from project import write_images
from shiftgauge import UserError, cli, estimate, measure

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def numbers(found):
    return pytest.approx((found.source_error, found.estimated_error, found.high), abs=1e-4)


def of_outputs(source, labels, target):
    """What the outputs of a plain loop give."""
    found = estimate(None, (source, labels), target)
    return found.source_error, found.estimated_error, found.high


def nearly_right(logits):
    """Labels that a model with random weights gets mostly right."""
    labels = np.asarray(logits.argmax(1)).copy()
    labels[::8] = np.random.default_rng(0).integers(logits.shape[1], size=len(labels[::8]))
    return labels


@pytest.fixture
def toy():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 3)).eval()
    x, t = 3 * torch.randn(129, 5), torch.randn(65, 5)  # each ends in a batch of one row
    with torch.no_grad():
        return model, x, nearly_right(model(x)), t


class Squeezing(nn.Sequential):
    def forward(self, x):
        return super().forward(x).squeeze()


def pruned(model):
    prune.identity(model[0], "weight")
    return model


def locked(model):
    model.lock, model.last = threading.Lock(), model(torch.ones(1, 5))
    return model


WRAPPED = {
    "scripted": script,
    "traced": lambda model: trace(model, torch.ones(2, 5)),
    "compiled": torch.compile,
    "parallel": nn.DataParallel,
    "pruned": pruned,
    "old weight norm": lambda model: (nn.utils.weight_norm(model[0]), model)[1],
    "weight norm": lambda model: (parametrizations.weight_norm(model[0]), model)[1],
    "squeezing": lambda model: Squeezing(*model),
    "with a lock": locked,
    "double": lambda model: model.double(),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_wrapped_modules_give_the_plain_ones_values_and_are_untouched(toy, kind):
    plain, x, y, t = toy
    model = WRAPPED[kind](copy.deepcopy(plain))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    assert of_outputs(plain(x), y, plain(t)) == numbers(estimate(model, (x, y), t))
    names = "entropy_target,jacobian,mixup"
    assert measure(model, (x, y), t, names) == pytest.approx(measure(plain, (x, y), t, names), 1e-4)
    every = measure(model, (x, y), t, "path_norm,sharpness,fisher,mmd")
    assert all(np.isfinite(value) or every.reasons[name] for name, value in every.items())
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_an_exported_module_is_refused_as_its_dropout_may_be_on(toy):
    plain, x, y, t = toy
    exported = torch.export.export(plain, (torch.ones(2, 5),)).module()
    for call in (estimate, measure):
        with pytest.raises(UserError, match="was exported from"):
            call(exported, (x, y), t)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_a_module_with_one_output_is_binary(toy, last):
    _, x, _, t = toy
    linear = nn.Linear(5, 1)
    source, target = (torch.cat([0 * linear(each), linear(each)], 1) for each in (x, t))
    y, model = nearly_right(source), Squeezing(linear, last)
    assert of_outputs(source, y, target) == numbers(estimate(model, (x, y), t))
    entropy = torch.special.entr(target.softmax(1)).sum(1).mean().item()
    assert measure(model, (x, y), t, "entropy_target")["entropy_target"] == pytest.approx(entropy)


@pytest.mark.parametrize("bias", [[100.0, 0, 0], [33.3, 33.3, 33.3]])
def test_a_networks_logits_that_sum_to_100_are_not_read_as_per_cent(toy, bias):
    model, x, _, t = toy
    with torch.no_grad():
        model[-1].bias += torch.tensor(bias)
    found = measure(model, (x, nearly_right(model(x))), t, "confidence")["confidence"]
    assert found == pytest.approx(model(t).softmax(1).amax(1).mean().item(), rel=1e-4)


def test_saved_logits_like_clips_are_not_read_as_per_cent():
    source, target = np.random.default_rng(0).normal(25, 1.2, (2, 500, 4))
    y = nearly_right(source)
    assert of_outputs(source - 25, y, target - 25) == numbers(estimate(None, (source, y), target))


@pytest.mark.parametrize("places", [0, 1, 2, 6])
def test_rounded_per_cent_are_read_as_probabilities(places):
    logits = torch.tensor(np.random.default_rng(0).normal(0, 1, (2, 500, 4)))
    source, target = (100 * logits.softmax(2)).numpy().round(places)
    y = nearly_right(source)
    assert of_outputs(source / 100, y, target / 100) == numbers(estimate(None, (source, y), target))


def top_classes(count, spread):
    """Probabilities of 10 classes, of which all but the `count` largest were saved as 0."""
    p = torch.tensor(np.random.default_rng(0).normal(0, spread, (2, 500, 10))).softmax(2).numpy()
    return p * (p >= np.sort(p)[..., -count, None])


def test_per_cent_that_lack_the_least_classes_are_read_as_such_probabilities_are():
    source, target = top_classes(5, 2.0)
    y = nearly_right(source)
    assert 0.95 < np.median(source.sum(1)) < 0.985
    assert of_outputs(source, y, target) == numbers(estimate(None, (100 * source, y), 100 * target))


@pytest.mark.parametrize("scale", [1, 100])
def test_probabilities_that_lack_much_of_their_sum_are_not_read_as_logits(scale):
    source, target = scale * top_classes(2, 1.0)
    with pytest.raises(UserError, match="only the largest"):
        estimate(None, (source, nearly_right(source)), target)


def test_random_state_and_precision_flags_come_back(toy, request):
    model, x, y, t = toy
    request.addfinalizer(lambda: setattr(torch.backends.cudnn, "allow_tf32", True))
    torch.backends.cudnn.conv.fp32_precision = "tf32"
    torch.backends.cudnn.rnn.fp32_precision = "ieee"
    loader = DataLoader(TensorDataset(x, torch.tensor(y)), 16, shuffle=True)

    def draws_after(call):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(5)
        call()
        return torch.rand(1).item(), np.random.rand(), random.random()

    expected = draws_after(lambda: None)
    assert draws_after(lambda: measure(model, loader, t, "sharpness,mixup,divergence")) == expected
    assert draws_after(lambda: estimate([model, model], loader, t)) == expected
    assert torch.backends.cudnn.conv.fp32_precision == "tf32" and torch.is_grad_enabled()


def test_own_checkpoints_are_loaded_into_copies_and_see_the_same_rows(toy, tmp_path):
    model, x, y, t = toy
    before, worse = copy.deepcopy(model.state_dict()), copy.deepcopy(model)
    worse[0].weight.data += 0.2 * torch.randn(8, 5)
    files = [tmp_path / "step-1.ckpt", tmp_path / "step-2.safetensors"]
    state = {f"model.{name}": value for name, value in worse.state_dict().items()}
    torch.save({"epoch": 1, "state_dict": state}, files[0])
    safetensors.torch.save_file(model.state_dict(), files[1])
    saved = estimate(
        None, {m: (m(x), y) for m in (model, worse)}, {m: m(t) for m in (model, worse)}
    )
    data = TensorDataset(x, torch.tensor(y))
    for source in (data, DataLoader(data, 16, shuffle=True), iter(DataLoader(data, 16, True))):
        found = estimate(model, source, iter(t.split(9)), checkpoints=files)
        assert [each.model for each in found] == [str(files[1]), str(files[0])]
        assert [each.estimated_error for each in found] == pytest.approx(
            [each.estimated_error for each in saved], abs=1e-4
        )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    for file in files:
        with pytest.raises(UserError, match="checkpoints="):
            estimate([file], (x, y), t)
    with pytest.raises(UserError, match="matched none"):
        estimate(model, (x, y), t, checkpoints=tmp_path.glob("*.pt"))


def test_a_scikit_learn_pipeline_with_string_labels_on_tables(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=600), "site": rng.choice(["x", "y"], 600)})
    frame["kind"] = pd.cut(frame["size"] + rng.normal(0, 0.3, 600), 3, labels=["s", "m", "l"])
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    inputs, (source, target) = frame[["size", "site"]], (frame[200:400], frame[400:])
    model = make_pipeline(encoder, LogisticRegression()).fit(inputs[:200], frame["kind"][:200])
    p, y = model.predict_proba(inputs), np.searchsorted(model.classes_, source["kind"].to_numpy())
    expected = of_outputs(p[200:400], y, p[400:])
    assert expected[0] == pytest.approx(1 - model.score(inputs[200:400], source["kind"]))
    target.iloc[:, ::-1].to_csv(tmp_path / "target.csv")
    assert expected == numbers(estimate(model, source, tmp_path / "target.csv", label="kind"))
    assert expected == numbers(estimate(model, (inputs[200:400], source["kind"]), inputs[400:]))
    assert len(estimate(model, source, target, label="kind", by="site")) == 2
    assert measure(model, source, target, label="kind")["source_error"] == expected[0]
    with pytest.raises(UserError, match="column of the target: 'size'"):
        estimate(model, source, target[["site"]], label="kind")


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghij"]


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS[5:], rng.integers(1, 30))) for _ in range(count)]


def test_a_scikit_learn_text_pipeline_and_its_sparse_features():
    texts, target = sentences(200, 0), sentences(50, 1)
    y = np.array([text.count("a") > text.count("b") for text in texts])
    model = make_pipeline(TfidfVectorizer(analyzer="char"), LogisticRegression()).fit(texts, y)
    expected = of_outputs(model.predict_proba(texts), y, model.predict_proba(target))
    assert expected == numbers(estimate(model, (texts, y), target))
    frames = pd.DataFrame({"text": texts, "label": y}), pd.DataFrame({"text": target})
    assert expected == numbers(estimate(model, *frames))
    sparse = model[0].transform
    assert expected == numbers(estimate(model[1], (sparse(texts), y), sparse(target)))


@pytest.fixture
def bert(tmp_path):
    """A tiny text classifier's folder, with texts, their labels, a target and the right result."""
    torch.manual_seed(0)
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)})
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), initializer_range=0.5, id2label={0: "GOOD", 1: "BAD"}, **sizes
    )
    model = transformers.BertForSequenceClassification(config).eval()
    texts, target = sentences(70, 0), sentences(33, 1)

    def one_by_one(each):
        return torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in each])

    model.classifier.bias.data -= one_by_one(texts).median(0).values + torch.tensor([0, 0.01])
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "bert")
    y = nearly_right(one_by_one(texts))
    expected = of_outputs(one_by_one(texts), y, one_by_one(target))
    return tmp_path / "bert", texts, y, target, expected


def test_hugging_face_text_models_on_strings(bert, capsys):
    folder, texts, y, target, expected = bert
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    names = np.array(["good", "bad"])[y]
    for each in (model, transformers.pipeline("text-classification", str(folder)), folder):
        assert expected == numbers(estimate(each, (texts, names), target))
    records = [{"text": text, "label": label} for text, label in zip(texts, y, strict=True)]
    assert expected == numbers(estimate(model, records, pd.Series(target)))
    pd.DataFrame(records).to_csv(files := folder / "texts.csv")
    assert cli.main(["estimate", str(folder), f"--source={files}", f"--target={files}"]) == 0
    assert f"{expected[0]:.1%}" in capsys.readouterr().out
    found = measure(model, (texts, names), target, "source_error,frechet,jacobian")
    assert found["source_error"] == expected[0] and found.reasons.keys() == {"jacobian"}
    with pytest.raises(UserError, match="no text"):
        estimate(model, (texts, y), pd.Series([*target, None]))


def test_padding_is_masked_in_every_form_of_token_ids(bert):
    folder, texts, y, target, expected = bert
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer, y = transformers.AutoTokenizer.from_pretrained(folder), torch.tensor(y)
    x, t = (tokenizer(each, padding=True, return_tensors="pt") for each in (texts, target))
    examples = [tokenizer(text) | {"label": label} for text, label in zip(texts, y, strict=True)]
    collate = transformers.DataCollatorWithPadding(tokenizer)
    for source, targets in (
        ((x, y), t),
        ({**x, "labels": y}, [t]),
        ((x.input_ids, y), t.input_ids),
        (TensorDataset(x.input_ids, x.attention_mask, y), (t.input_ids, t.attention_mask)),
        (DataLoader(examples, 8, collate_fn=collate), target),
    ):
        assert expected == numbers(estimate(model, source, targets))


@pytest.fixture
def photos(tmp_path):
    write_images(tmp_path, ["source", "target"])
    return tmp_path / "source", tmp_path / "target"


def through(model, folder, transform):
    """The logits and labels of torchvision's own loop."""
    x, y = next(iter(DataLoader(datasets.ImageFolder(folder, transform), 100)))
    with torch.no_grad():
        return getattr(z := model(x), "logits", z), y


def test_a_hugging_face_image_model_goes_by_its_names_and_its_processor(photos, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 4}
    config = transformers.ViTConfig(image_size=8, id2label={0: "light", 1: "dark"}, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size=8, image_mean=0.4, image_std=0.1)

    def transform(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    z, y = through(model.vit.pooler or (lambda x: model.vit(x)[0][:, 0]), photos[0], transform)
    centres = torch.stack([z[y == 1].mean(0), z[y == 0].mean(0)])
    model.classifier.load_state_dict({"weight": centres, "bias": -(centres**2).sum(1) / 2})
    (z, y), (t, _) = (through(model, folder, transform) for folder in photos)
    expected = of_outputs(z, 1 - y, t)
    assert expected[0] == 0
    with pytest.raises(UserError, match="Give `transform`"):
        estimate(model, *photos, reference=None)
    assert expected == numbers(estimate(model, *photos, transform=processor, reference=None))
    for part in (model, processor):
        part.save_pretrained(tmp_path / "vit")
    for each in (
        tmp_path / "vit",
        transformers.pipeline("image-classification", f"{tmp_path}/vit"),
    ):
        assert expected == numbers(estimate(each, *photos, reference=None))
    other_head = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "vit", num_labels=3, ignore_mismatched_sizes=True
    )
    with pytest.raises(UserError, match="came with weights for 2"):
        estimate(other_head, *photos, reference=None)


def test_timms_preprocessing_is_used_only_if_it_came_with_the_weights_or_is_asked_for(photos):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=2).eval()
    with pytest.raises(UserError, match='transform="timm"'):
        estimate(model, *photos, reference=None)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    (z, y), (t, _) = (through(model, folder, transform) for folder in photos)
    assert of_outputs(z, y, t) == numbers(
        estimate(model, *photos, transform="timm", reference=None)
    )
    model.pretrained_cfg |= {"num_classes": 2}
    assert of_outputs(z, y, t) == numbers(estimate(model, *photos, reference=None))


class Brightness(nn.Module):
    def __init__(self, channels=3):
        super().__init__()
        self.mix = nn.Conv2d(channels, 2, 1, bias=False)
        self.mix.weight.data[:, :, 0, 0] = torch.tensor([[-1.0], [1.0]])

    def forward(self, x):
        return self.mix(x - 0.5).mean((2, 3))


def test_a_modules_own_names_decide_the_order(photos):
    model = Brightness()
    model.mix.weight.data *= -1
    options = {"transform": transforms.ToTensor(), "reference": None}
    with pytest.raises(UserError, match="another order"):
        estimate(model, *photos, **options)
    model.label_names = ["light", "dark"]
    assert estimate(model, *photos, **options).source_error == 0
    folder = datasets.ImageFolder(photos[0], transforms.ToTensor())
    assert estimate(model, DataLoader(folder, 5), folder, reference=None).source_error == 0


def test_a_transform_gets_each_image_as_image_folder_gives_it(photos):
    pixels = np.random.default_rng(0).integers(256, size=(16, 16, 4), dtype=np.uint8)
    image, exif, odd = Image.fromarray(pixels), Image.Exif(), photos[1].parent / "odd/images"
    exif[274] = 6  # to be shown turned
    odd.mkdir(parents=True)
    image.save(odd / "alpha.png")
    image.convert("P").save(odd / "palette.png")
    image.convert("L").save(odd / "grey.png")
    image.convert("CMYK").save(odd / "cmyk.jpg")
    image.convert("RGB").save(odd / "turned.jpg", exif=exif)
    seen = []

    def transform(image):
        seen.append((image.mode, image.tobytes()))
        return transforms.functional.to_tensor(image)

    estimate(Brightness(), photos[0], odd, transform=transform, reference=None)
    assert set(seen[24:]) == {(x.mode, x.tobytes()) for x, _ in datasets.ImageFolder(odd.parent)}
    assert estimate(Brightness(1), *photos, transform=transform, reference=None).source_error == 0
    assert seen[-1][0] == "L"
