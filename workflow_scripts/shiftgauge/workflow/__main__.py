"""Run a stage of a plan: `python -m shiftgauge.workflow PLAN STAGE [JOB]`.

Snakemake gives each job its name. Without one, all of the stage's jobs run in turn, and the stage
`all` runs the whole study, so a machine needs no Snakemake. `shiftgauge plan` writes the PLAN.
"""

import gc
import os
import sys
from pathlib import Path

# Before NumPy loads: its thread count changes rounding, and Snakemake's varies with --cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"  # or the transport solver imports torch

from shiftgauge.errors import UserError  # noqa: E402
from shiftgauge.process import tune_process  # noqa: E402
from shiftgauge.workflow.stages import run  # noqa: E402

if __name__ == "__main__":
    if len(sys.argv) not in (3, 4, 5):
        sys.exit(__doc__)
    tune_process()
    try:
        run(Path(sys.argv[1]), *sys.argv[2:])
    except UserError as error:
        print(f"shiftgauge: {error}", file=sys.stderr)
        sys.exit(2)
    gc.freeze()  # exit without walking every object that torch made
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # or Triton lists those objects as leaks
