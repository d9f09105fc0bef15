"""What a study asks of the measures, and which one wins."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shiftgauge.analysis import intervals, shifts
from shiftgauge.analysis.intervals import Score
from shiftgauge.analysis.results import CONDITION, Results
from shiftgauge.analysis.scoring import Scorer
from shiftgauge.analysis.table import Table


@dataclass(frozen=True)
class Question:
    text: str
    statistic: str
    scorer: Scorer  # holds the rows that answer it
    measures: list[str]
    sign: Callable[[str], int] | None  # of each measure's ρ; None asks for the absolute error

    def score(self, name: str, scorer: Scorer | None = None) -> Score:
        scorer = scorer or self.scorer
        return scorer.rho(name).times(self.sign(name)) if self.sign else scorer.absolute_error(name)

    def ranking(self) -> dict[str, Score]:
        """The measures that have a score, best first."""
        scores = {name: self.score(name) for name in self.measures}
        defined = [item for item in scores.items() if np.isfinite(item[1].value)]
        return dict(sorted(defined, key=lambda item: item[1].value, reverse=bool(self.sign)))

    def lead(self, name: str, other: str) -> Score:
        """By how much `name` is the better, paired, on the rows that have both."""
        scorer, known = self.scorer, self.scorer.table[[name, other]].notna()
        if not known[name].equals(known[other]):
            scorer = Scorer(scorer.table[known.all(axis=1)], scorer.design)
        difference = self.score(name, scorer) - self.score(other, scorer)
        return difference if self.sign else difference.times(-1)


def questions(results: Results, scorer: Scorer) -> list[Question]:
    names, sign = results.label_free, scorer.sign
    if results.across_sets:
        names, hard = shifts.scores(results), shifts.halves(scorer)[0]
        found = [
            Question("To rank test sets by error", "ρ", scorer, names, sign),
            Question("To rank the hard test sets", "ρ on the harder half", hard, names, sign),
        ]
    else:
        together = "To rank models and targets together"
        found = [
            Question(together, "ρ per condition", scorer, names, sign),
            Question(
                "To pick a model for one target", "ρ per target", scorer.per_target, names, sign
            ),
        ]
        if scorer.table.groupby(CONDITION)["target"].nunique().max() == 1:
            del found[0]  # the same question twice
    estimates = [name for name in names if name in results.estimates]
    number = Question(
        "To put a number on the error", "mean absolute error", scorer, estimates, None
    )
    return [*found, number]


def winners(results: Results, scorer: Scorer) -> Table:
    rows = []
    for question in questions(results, scorer):
        if not (ranking := question.ranking()):
            continue
        fewest = min(map(scorer.missing, ranking))
        best, *others = (name for name in ranking if scorer.missing(name) == fewest)
        close = [name for name in others if not question.lead(best, name).interval()[0] > 0]
        rows.append(
            {
                "question": question.text,
                "statistic": question.statistic,
                "measure": best,
                "own": best in results.own,
                "sign": scorer.sign(best) if question.sign else 1,
                **ranking[best].columns("value"),
                **ranking.get(baseline(results), Score()).columns("baseline"),
                "not_clearly_behind": ", ".join(close),
            }
        )
    caption = (
        "The best measure for each question, among those with the fewest missing values. The "
        f"baseline is {baseline(results)}. A measure is clearly behind if the interval of its "
        f"paired difference from the best lies below 0. {intervals.CAPTION}"
    )
    return Table("Winners", caption, rows)


def baseline(results: Results) -> str:
    return "projnorm" if results.across_sets else "source_error"
