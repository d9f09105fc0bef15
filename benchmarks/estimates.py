"""Time `shiftgauge.estimate`.

`saved NANNYML_PYTHON`: saved outputs, beside NannyML's CBPE and at the largest sizes.
`models FOLDER`: the examples of docs/your-model.md, each beside a plain loop over the same model.
FOLDER holds a few hundred photographs in class folders.
"""

import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftgauge import estimate
from timing import SHIFTGAUGE, best, command, show

SOURCE_ROWS = 20_000


def outputs(rows: int, classes: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(rows)
    labels, p = rng.integers(classes, size=rows), rng.standard_normal((rows, classes), np.float32)
    p[np.arange(rows), labels] += margin * np.log(2 * classes) ** 0.5
    np.exp(2 * p, out=p)
    p /= p.sum(1, keepdims=True)
    return p, labels


def saved(nannyml_python: str) -> None:
    for rows, classes in ((1000, 10), (10**6, 2), (10**6, 10), (10**6, 100), (10**5, 1000)):
        source, (target, _) = outputs(SOURCE_ROWS, classes, 2), outputs(rows, classes, 1.6)
        ours = partial(estimate, None, source, target)
        seconds, name = best(ours), f"{rows:,} rows of {classes:,} classes"
        tracemalloc.start()
        ours()
        show(f"{name}, beyond the input", seconds, tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/outputs.npz"
            np.savez(file, source=source[0], labels=source[1], target=target)
            if classes <= 10:
                peer = [nannyml_python, Path(__file__).with_name("peer_nannyml.py"), "time", file]
                theirs = float(subprocess.check_output(peer))
                print(f"  CBPE takes {theirs:.2f} s, {theirs / seconds:.1f} times as long")
            np.savez(file, probabilities=source[0], labels=source[1])
            np.save(other := f"{folder}/target.npy", target)
            words = *SHIFTGAUGE, "estimate", "--source", file, "--target", other
            show("  the command", *command(*words))


def beside(name: str, ours: Callable[[], Any], loop: Callable[[], float]) -> None:
    """`loop` scores the source and the target, and returns the source error."""
    found = ours()
    errors = (found[0] if isinstance(found, list) else found).source_error, loop()
    seconds, plain = best(ours), best(loop)
    print(f"{name:24}{seconds:7.2f} s, {seconds / plain:.2f} × the loop; source errors {errors}")


def tables() -> None:
    from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing

    x, y = datasets.make_classification(1_020_000, 30, n_informative=9, n_classes=3, random_state=0)
    x, y = pd.DataFrame(x).add_prefix("x"), np.array(["low", "mid", "high"])[y]
    source, labels, target = x[10_000:20_000], y[10_000:20_000], x[20_000:]
    for last in (linear_model.LogisticRegression(), ensemble.HistGradientBoostingClassifier()):
        model = pipeline.make_pipeline(preprocessing.StandardScaler(), last)
        model.fit(x[:10_000], y[:10_000])

        def loop(model: Any = model) -> float:
            model.predict_proba(target)
            return np.mean(model.predict(source) != labels)

        beside(type(last).__name__[:20], partial(estimate, model, (source, labels), target), loop)

    with tempfile.TemporaryDirectory() as folder:
        scores = pd.DataFrame(model.predict_proba(x), columns=model.classes_).round(6)
        scores[:20_000].assign(label=y[:20_000]).to_csv(f"{folder}/source.csv", index=False)
        weeks = scores[20_000:].assign(week=np.arange(len(target)) * 52 // len(target))
        weeks.to_csv(f"{folder}/weeks.csv", index=False)
        script = (
            "import pandas as pd; source, weeks = map(pd.read_csv, ['source.csv', 'weeks.csv']);"
            "print((source.drop(columns='label').idxmax(axis=1) != source.label).mean());"
            "print(weeks.drop(columns='week').max(axis=1).groupby(weeks.week).mean())"
        )
        words = *SHIFTGAUGE, "estimate", "--source=source.csv", "--target=weeks.csv", "--by=week"
        for name, each in (
            ("a CSV of 52 weeks", words),
            ("  pandas", (sys.executable, "-c", script)),
        ):
            show(name, *min(command(*each, folder=Path(folder)) for _ in range(3)))


def texts() -> None:
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model, rng = transformers.pipeline("text-classification", name), np.random.default_rng(0)
    words = "the film was good bad dull superb and not very".split()  # noqa: SIM905
    reviews = [" ".join(rng.choice(words, rng.integers(5, 40))) for _ in range(400)]
    labels = ["POSITIVE" if "bad" not in review else "NEGATIVE" for review in reviews]

    def loop() -> float:
        found = [model(reviews, batch_size=32) for _ in ("source", "target")][-1]
        return np.mean([each["label"] != y for each, y in zip(found, labels, strict=True)])

    beside("DistilBERT", partial(estimate, model, (reviews, labels), reviews), loop)


def images(folder: str) -> None:
    import safetensors.torch
    import timm
    import torch
    import transformers
    from torchvision.datasets import ImageFolder

    @torch.no_grad()
    def error(model: Any, transform: Any) -> float:
        loader = torch.utils.data.DataLoader(ImageFolder(folder, transform), 32)
        for _ in ("source", "target"):
            wrong = [getattr(z := model(x), "logits", z).argmax(1) != y for x, y in loader]
        return torch.cat(wrong).double().mean().item()

    name, classes = "microsoft/resnet-50", ImageFolder(folder).classes
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForImageClassification.from_pretrained(
        name, id2label=dict(enumerate(classes)), ignore_mismatched_sizes=True
    )
    ours = partial(estimate, model, folder, folder, transform=processor)
    beside(
        "ResNet-50",
        partial(ours, reference=None),
        lambda: error(model, lambda x: processor(x, return_tensors="pt").pixel_values[0]),
    )
    print(f"  with the probe {best(ours, 2):14.2f} s")

    with tempfile.TemporaryDirectory() as own:
        model = timm.create_model("resnet18", num_classes=len(classes)).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        files = [f"{own}/step-{i}.safetensors" for i in range(3)]
        for file in files:
            safetensors.torch.save_file(model.state_dict(), file)

        def loop() -> float:
            for file in files:
                model.load_state_dict(safetensors.torch.load_file(file))
                found = error(model, transform)
            return found

        options: Any = {"checkpoints": files, "transform": "timm", "reference": None}
        beside("3 checkpoints", partial(estimate, model, folder, folder, **options), loop)


def models(folder: str) -> None:
    tables()
    texts()
    images(folder)


if __name__ == "__main__":
    {"saved": saved, "models": models}[sys.argv[1]](sys.argv[2])
