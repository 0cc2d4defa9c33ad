"""The flags of distillation."""

from bert.files.frames import Source
from bert.options import option
from bert.tasks.options import TuningOptions

TEACHER_FILE = "teacher_outputs.safetensors"


class StudentOptions(TuningOptions):
    teacher: str | None = option(
        default=None,
        used_by="do_train do_eval",
        help="A trained model for this task. The student learns its outputs, and the report sets "
        "the two side by side.",
    )
    unlabeled_file: Source | None = option(
        default=None,
        used_by="do_train",
        help="Texts for --teacher to label, in any form that `bert predict` reads. They may be the "
        "only training data.",
    )
    keep_layers: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Start from only the lowest so many layers of --init_checkpoint, or else of "
        "--teacher.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_layers and not self.init_checkpoint and self.do_train:
            object.__setattr__(self, "init_checkpoint", self.teacher)

    @property
    def distils(self) -> bool:
        return bool(self.teacher and self.do_train)

    def has_training_data(self) -> bool:
        return super().has_training_data() or bool(self.unlabeled_file)

    def inputs(self) -> list[str]:
        return super().inputs() + ([self.teacher] if self.teacher else [])

    def outputs(self) -> list[str]:
        return super().outputs() + [TEACHER_FILE] * self.distils

    def check(self) -> None:
        if self.do_train:
            self.require("unlabeled_file", "teacher")
            if not self.init_checkpoint:
                self.refuse("keep_layers", "needs --teacher or --init_checkpoint.")
            if not (self.init_checkpoint or self.bert_config_file):
                self.refuse("teacher", "needs a student. Give --init_checkpoint or --keep_layers.")
        super().check()
