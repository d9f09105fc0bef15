"""A line of progress per stage, in place of Snakemake's dozen lines per job.

Errors, warnings and Snakemake's own log file are left as they are.
"""

import logging
import sys
import time
from collections import Counter

from tqdm import tqdm

from shiftgauge.workflow.graph import STAGES

QUIET_SECONDS = 300  # the longest that a stage goes unmentioned in a log file while jobs finish
LAYOUT = "{desc:9}{n_fmt:>5} of {total_fmt} jobs, {elapsed}"
STILL_SHOWN = ("Nothing to be done", "Trying to restart", "Will exit", "Complete log")


class StageProgress(logging.Filter):
    """A filter for Snakemake's console, which also follows the jobs that it hides."""

    def __init__(self) -> None:
        super().__init__()
        self.totals: dict[str, int] = {}
        self.stages: dict[int, str] = {}  # by job
        self.done: Counter[str] = Counter()
        self.bars: dict[str, tqdm] = {}
        self.start = time.monotonic()
        self.next_line = self.start + QUIET_SECONDS

    def _started(self, job: int, stage: str) -> None:
        self.stages[job] = stage
        if stage == "publish":  # it prints the findings
            for bar in self.bars.values():
                bar.close()
        elif stage in STAGES and stage not in self.bars and sys.stderr.isatty():
            layout = LAYOUT + " {bar}"
            self.bars[stage] = tqdm(
                desc=stage, total=self.totals[stage], bar_format=layout, ncols=60, nrows=20
            )

    def _finished(self, stage: str) -> None:
        self.done[stage] += 1
        done, total, now = self.done[stage], self.totals.get(stage, 0), time.monotonic()
        if stage in self.bars:
            self.bars[stage].update()
            self.bars[stage].refresh()
        elif stage not in ("publish", "all") and (done == total or now > self.next_line):
            elapsed, self.next_line = now - self.start, now + QUIET_SECONDS
            line = tqdm.format_meter(done, total, elapsed, prefix=stage, bar_format=LAYOUT)
            print(line, file=sys.stderr, flush=True)

    def filter(self, record: logging.LogRecord) -> bool:
        about = vars(record)
        match about.get("event"):
            case "run_info" if "stats" in about:
                self.totals = about["stats"]
            case "job_info":
                self._started(about["jobid"], about["rule_name"])
            case "job_finished":
                self._finished(self.stages.get(about["job_id"], ""))
        if record.levelno >= logging.WARNING:
            return True
        return record.getMessage().startswith(STILL_SHOWN)
