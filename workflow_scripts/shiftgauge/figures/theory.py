"""Figures 3 and 4: the bounds, and why a large divergence need not mean a large gap."""

import numpy as np

from shiftgauge.analysis.results import Results
from shiftgauge.analysis.table import Table
from shiftgauge.analysis.theory import NAMES, TERMS, terms
from shiftgauge.figures.style import COLOURS, Drawn, legend, panels, unavailable


def fig3(results: Results, tables: dict[str, Table]) -> Drawn:
    if not (bounds := terms(results)):
        return unavailable("Figure 3 needs the measures of the family theory.")
    figure, each = panels(len(results.datasets), sharey=True)
    for axes, dataset in zip(each, results.datasets, strict=True):
        entries = {}
        for i, (bound, parts) in enumerate(bounds.items()):
            own = parts[parts["dataset"] == dataset]
            entries[NAMES[bound]] = axes.boxplot(
                [own[term].dropna() for term in TERMS],
                positions=np.arange(len(TERMS)) + 0.26 * (i - 1),
                widths=0.22,
                patch_artist=True,
                boxprops={"facecolor": COLOURS[i], "linewidth": 0.6},
                medianprops={"color": "black"},
                flierprops={"markersize": 1.5, "markeredgewidth": 0.4},
                manage_ticks=False,
            )["boxes"][0]
        axes.set_xticks(
            range(len(TERMS)),
            ["Looseness", "Divergence", "λ", "Source error"],
            rotation=30 * (len(each) > 1),
        )
        axes.set_title(dataset)
        axes.grid(False, axis="x")
    each[0].set_ylabel("Error")
    legend(each[-1], entries, "Bound")
    return Drawn(
        figure,
        "Each bound less the target error, and its three terms. HΔH enters halved.",
    )


def fig4(results: Results, tables: dict[str, Table]) -> Drawn:
    if not (example := results.about.get("example")):
        return unavailable("Figure 4 needs the two-dimensional example, which this study lacks.")
    entries = {}
    titles = {
        "joint": f"One head fits both\nλ = {example['lambda']:.3f}",
        "domain": f"The domains separate\nH-divergence = {example['h_div']:.2f}",
        "source": "The source's head transfers\n"
        f"error {example['source_error']:.3f} → {example['target_error']:.3f}",
    }
    figure, each = panels(3, 2.6, sharey=True)
    for axes, (head, title) in zip(each, titles.items(), strict=True):
        for domain, colour in (("source", "#333333"), ("target", COLOURS[1])):
            for label, marker in enumerate("o^"):
                points = np.array(example[domain])[np.equal(example["labels"], label)]
                entries[f"{domain}, class {label}"] = axes.scatter(
                    points[:, 0], points[:, 1], s=9, color=colour, marker=marker, linewidths=0
                )
        origin, at_x, at_y = example["scores"][head]
        normal = np.array([at_x, at_y]) - origin
        foot = -origin * normal / (normal @ normal)
        axes.axline(tuple(foot), tuple(foot + [-normal[1], normal[0]]), color=COLOURS[0])  # noqa: RUF005
        axes.set(
            title=title, xlim=(-2.6, 2.6), ylim=(-2.6, 2.6), xticks=[], yticks=[], aspect="equal"
        )
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4)
    return Drawn(
        figure,
        "A two-dimensional example, computed by the same estimators: λ-close, far in "
        "H-divergence, and still a small gap.",
    )
