"""The settings of a classifier that is given only its labels' names."""

import collections
import csv

from bert.errors import UserError, quoted
from bert.inference.options import PredictorOptions
from bert.options import option
from bert.tasks.embedding.options import EmbedderOptions


class CandidateLabelOptions(PredictorOptions):
    candidate_labels: str | None = option(
        default=None,
        help="Labels to choose from without training, as in billing,delivery, for an NLI model or "
        "an embedder. Put double quotes around a label with a comma.",
    )
    hypothesis_template: str | None = option(
        default=None,
        help="The sentence that a candidate label goes into, at {}. By default, 'This example is "
        "{}.' for an NLI model, and the label alone for an embedder.",
    )
    multi_label: bool = option(
        default=False, help="Judge each candidate label by itself, so that a text may get several."
    )

    def check(self) -> None:
        super().check()
        if self.candidate_labels is None:
            self.refuse("hypothesis_template multi_label", "needs --candidate_labels.")
            return
        if not (labels := self.labels()):
            raise UserError("--candidate_labels names no label. Give some, as in billing,delivery.")
        label, count = collections.Counter(labels).most_common(1)[0]
        if count > 1:
            raise UserError(f"--candidate_labels has {quoted(label)} twice. Give each label once.")
        if self.hypothesis_template is not None and "{}" not in self.hypothesis_template:
            raise UserError(
                f"--hypothesis_template is {quoted(self.hypothesis_template)}, which has no {{}} "
                'for the label. Write it as in "This text is about {}."'
            )

    def labels(self) -> tuple[str, ...]:
        """Commas or line breaks separate them, so the content of a file of labels will do."""
        lines = (self.candidate_labels or "").removeprefix("\ufeff").splitlines()
        cells = (cell.strip() for row in csv.reader(lines, skipinitialspace=True) for cell in row)
        return tuple(filter(None, cells))


class ZeroShotOptions(CandidateLabelOptions, EmbedderOptions):
    pass
