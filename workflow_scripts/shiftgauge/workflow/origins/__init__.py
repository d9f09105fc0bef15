"""Where a study's models come from. Each origin is one file with a subclass of `Origin`."""

from shiftgauge.workflow.origins.base import Origin
from shiftgauge.workflow.origins.domainbed_sweep import DomainBedSweep
from shiftgauge.workflow.origins.heads import Heads
from shiftgauge.workflow.origins.saved_outputs import SavedOutputs
from shiftgauge.workflow.origins.trained import Trained
from shiftgauge.workflow.plan import PlannedStudy
from shiftgauge.workflow.store import Store

# A study's origin is the first that serves it.
ORIGINS: list[type[Origin]] = [SavedOutputs, DomainBedSweep, Heads, Trained]


def origin_of(planned: PlannedStudy, store: Store) -> Origin:
    return next(each for each in ORIGINS if each.serves(planned))(planned, store)
