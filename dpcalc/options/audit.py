"""The options of `audit`."""

from typing import Annotated

from dpcalc.options.kinds import PATH, TEXT, File, Word
from dpcalc.options.option import Option
from dpcalc.options.run import Delta, Training


class AuditOptions(Training, Delta, total=False):
    plan: Annotated[File, Option(PATH, "Take the run from this plan, in place of the options.")]
    stage: Annotated[Word, Option(TEXT, "The name of the stage to audit, in a plan with several of DP-SGD.")]
