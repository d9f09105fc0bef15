"""The Projection Norm study: one model against many shifted test sets."""

from shiftgauge.analysis import intervals
from shiftgauge.analysis.intervals import Score
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.scoring import Scorer
from shiftgauge.analysis.table import Table


def scores(results: Results) -> list[str]:
    """Source error is left out: it is the same for every test set."""
    return [name for name in results.label_free if name != "source_error"]


def halves(scorer: Scorer) -> tuple[Scorer, Scorer]:
    """Each model's test sets with an error above its median, and the rest."""
    rows = scorer.table
    harder = rows["target_error"] > rows.groupby("model_id")["target_error"].transform("median")
    return Scorer(rows[harder], scorer.design), Scorer(rows[~harder], scorer.design)


def projnorm(results: Results, scorer: Scorer) -> Table:
    hard, easy = halves(scorer)
    rows = []
    for name in scores(results):
        sign = scorer.sign(name)
        gap = scorer.absolute_error(name) if name in results.estimates else Score()
        rows.append(
            {
                "measure": name,
                "own": name in results.own,
                "sign": sign,
                **scorer.r_squared(name).columns("r2"),
                **scorer.signed_rho(name).columns("rho"),
                **hard.r_squared(name).columns("r2_hard"),
                **hard.rho(name).times(sign).columns("rho_hard"),
                **easy.rho(name).times(sign).columns("rho_easy"),
                **gap.columns("absolute_error"),
                "missing": scorer.missing(name),
            }
        )
    caption = (
        f"Each score against the error over {results.rows['target'].nunique()} test sets, within a "
        f"model and averaged over {len(results.models)}. Hard sets are the half with the highest "
        f"error, easy sets the rest. A corruption's severities count once. {intervals.CAPTION}"
    )
    return Table("One model, many shifts", caption, rows).ranked("rho")
