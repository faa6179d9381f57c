"""The export, written and loaded again, gives the logits of the live model."""

import tempfile
from pathlib import Path

from babylm.checking.findings import Fault
from babylm.checking.trial import Trial
from babylm.errors import UserError
from babylm.models.export import blueprint, write_export


def check_export(trial: Trial, tokenizer_folder: Path) -> None:
    live = trial.objective.exported(trial.model)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            plan = blueprint(live, tokenizer_folder, trial.objective.scorer)
            write_export(Path(scratch, "model"), plan, live.pretrained.state_dict(), {}, live=live)
        except UserError as error:
            raise Fault(str(error)) from error
