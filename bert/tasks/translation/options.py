"""The flags of `run_translation`, and the settings of `bert.Translator`."""

from bert.errors import UserError
from bert.files.frames import Source
from bert.inference.options import PredictorOptions
from bert.options import Options, option
from bert.tasks.options import EVALUATING, FineTuningOptions, FromScratchOptions


class BeamOptions(Options):
    beam_size: int = option(
        default=5,
        minimum=1,
        maximum=256,
        used_by="eval_source predict_file",
        help="Translations to follow at once; 1 is greedy.",
    )
    length_penalty: float = option(
        default=1.0,
        minimum=0,
        maximum=10,
        used_by="eval_source predict_file",
        help="A translation's log-probability is divided by its length to this power.",
    )


class TranslatorOptions(PredictorOptions):
    beam_size: int | None = BeamOptions.saved_flag("beam_size")
    length_penalty: float | None = BeamOptions.saved_flag("length_penalty")


class TranslationOptions(FromScratchOptions):
    do_predict: bool | None = FineTuningOptions.flag("do_predict")
    predict_batch_size: int | None = FineTuningOptions.flag("predict_batch_size")
    beam_size: int = BeamOptions.flag("beam_size")
    length_penalty: float = BeamOptions.flag("length_penalty")
    train_source: Source | None = option(
        default=None, used_by="do_train", help="Sentences to learn from, one on a line."
    )
    train_target: Source | None = option(
        default=None, used_by="do_train", help="Their translations, line for line."
    )
    eval_source: Source | None = option(
        default=None, used_by=EVALUATING, help="Sentences to evaluate on, which turn --do_eval on."
    )
    eval_target: Source | None = option(
        default=None, used_by=EVALUATING, help="Their reference translations."
    )
    predict_file: str | None = option(
        default=None,
        used_by="do_predict",
        help="Lines to translate. translations.txt gets a line for each.",
    )
    label_smoothing: float = option(
        default=0.1,
        minimum=0,
        maximum=0.9,
        used_by="do_train",
        help="The share of a label spread over all words.",
    )
    average_checkpoints: int = option(
        default=8,
        minimum=1,
        maximum=40,
        used_by="do_train",
        help="The model is the mean of this many checkpoints, a fortieth of the run apart.",
    )

    def outputs(self) -> list[str]:
        names = ["signatures.json"] * self.evaluates + ["translations.txt"] * bool(self.do_predict)
        return super().outputs() + names

    @property
    def evaluates(self) -> bool:
        has_data = self.do_train and (self.eval_source or self.eval_target)
        return bool(self.do_eval or (has_data and self.may_evaluate))

    def check(self) -> None:
        super().check()
        for name, is_read in ("train", self.do_train), ("eval", self.evaluates):
            if is_read and not (
                getattr(self, f"{name}_source") and getattr(self, f"{name}_target")
            ):
                raise UserError(f"Give both --{name}_source and --{name}_target.")
        self.require("do_predict", "predict_file")
