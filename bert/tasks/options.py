"""The flags that training commands share. `None` leaves a value to the model or the data."""

import logging

from bert.checkpoints.options import ModelOptions
from bert.errors import UserError
from bert.files.frames import Source
from bert.options import InputOptions, option

logger = logging.getLogger(__name__)

SEEN_FILE = "train_hashes.bin"
EVALUATING = "do_eval eval_steps early_stopping_patience"
_TRAINING_DATA = ("train_file", "corpus", "input_file")
_INPUT_ENDINGS = ("_file", "_source", "_target", "_checkpoint", "corpus")


class TrainingOptions(ModelOptions):
    encoding: str = InputOptions.flag("encoding")
    output_dir: str = option(help="Where checkpoints and results go. The same command resumes it.")
    overwrite_output_dir: bool = option(
        default=False, used_by="do_train", help="Delete the run in --output_dir, and start again."
    )
    do_train: bool = option(default=False, help="Train.")
    do_eval: bool | None = option(
        default=None,
        help="Evaluate, and write eval_results.txt. Unless given as false, a flag that names data "
        "to evaluate on turns it on.",
    )
    train_batch_size: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Examples in a step, over all devices. Usually 32.",
    )
    micro_batch_size: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="The most examples that a device takes at once. Saves memory, and changes results "
        "only by rounding.",
    )
    eval_batch_size: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train do_eval",
        help="The most examples evaluated at once. By default, by tokens.",
    )
    num_train_epochs: float | None = option(
        default=None,
        minimum=0,
        used_by="do_train",
        help="Passes over the data: by default 3 for GLUE and SQuAD, 30 for translation, 1 for "
        "--corpus, and else to suit the model and the data.",
    )
    learning_rate: float | None = option(
        default=None,
        minimum=0,
        used_by="do_train",
        help="The peak rate. The log shows the default that was chosen.",
    )
    random_seed: int = option(
        default=12345,
        minimum=0,
        maximum=2**31 - 1,
        used_by="do_train",
        help="Seeds new weights, dropout, masking and the order of the data.",
    )
    save_checkpoints_steps: int = option(
        default=1000, minimum=1, used_by="do_train", help="Steps between checkpoints."
    )
    save_checkpoints_secs: float = option(
        default=1800, minimum=0, used_by="do_train", help="The most seconds between checkpoints."
    )
    keep_checkpoint_max: int = option(
        default=5, minimum=0, used_by="do_train", help="How many checkpoints to keep; 0 keeps all."
    )
    eval_steps: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Evaluate after every so many steps, and keep the best model.",
    )
    early_stopping_patience: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Stop after this many evaluations with no better score.",
    )
    use_tpu: bool = option(default=False, help="Run on the TPU of --tpu_name.")
    tpu_name: str | None = option(
        default=None, used_by="use_tpu", help="A TPU's name or address. By default, this machine's."
    )
    tpu_zone: str | None = option(
        default=None, used_by="use_tpu", help="The TPU's zone. By default, this machine's."
    )
    gcp_project: str | None = option(
        default=None, used_by="use_tpu", help="The TPU's project. By default, this machine's."
    )
    master: str | None = option(
        default=None, used_by="use_tpu", help="A TPU's grpc:// address, in place of --tpu_name."
    )
    num_tpu_cores: int = option(default=8, help="Has no effect: all of a TPU's cores are used.")
    iterations_per_loop: int = option(default=1000, help="Has no effect.")

    def __post_init__(self) -> None:
        """A file that is named for a stage turns that stage on, unless its switch says no."""
        super().__post_init__()
        for switch, file in self.stage_files().items():
            if file and getattr(self, switch) is None:
                object.__setattr__(self, switch, True)

    def stages(self) -> dict[str, bool | None]:
        return {
            n: getattr(self, n) for n in ("do_train", "do_eval", "do_predict") if n in vars(self)
        }

    def outputs(self) -> list[str]:
        """The results that the command may write, so that a clash shows before the work."""
        scores = ["eval_results.txt", "eval/"] if self.do_train or self.do_eval else []
        return ["report.html", *scores]

    def stage_files(self) -> dict[str, str | None]:
        flags = vars(self)
        return {
            "do_eval": flags.get("eval_file") or flags.get("eval_source"),
            "do_predict": flags.get("predict_file"),
        }

    @property
    def evaluates_in_training(self) -> bool:
        return self.do_train and bool(self.eval_steps or self.early_stopping_patience)

    @property
    def may_evaluate(self) -> bool:
        """After --do_eval=false, only a flag that asks for scores in training reads dev data."""
        return self.do_eval is not False or self.evaluates_in_training

    def check(self) -> None:
        super().check()
        if not any(self.stages().values()):
            raise UserError(f"Nothing to do. Give --{' or --'.join(self.stages())}.")
        if self.do_train and self.num_train_epochs == 0:
            raise UserError("--num_train_epochs=0 leaves nothing to train. Leave out --do_train.")

    def switches_of(self, name: str) -> list[str]:
        """Without an --eval_file, evaluation finds its data among the training data."""
        is_shared = name in _TRAINING_DATA and not vars(self).get("eval_file", True)
        return super().switches_of(name) + ["do_eval"] * is_shared

    def inputs(self) -> list[str]:
        named = (value for name, value in vars(self).items() if name.endswith(_INPUT_ENDINGS))
        return [path for path in named if isinstance(path, str)]

    def warn_of_idle_flags(self) -> None:
        super().warn_of_idle_flags()
        if self.use_tpu and self.tpu_name and self.master:
            logger.warning("Not used with --tpu_name: --master.")
        if self.use_tpu and not self.tpu_name and (self.tpu_zone or self.gcp_project):
            logger.warning("--tpu_zone and --gcp_project are not used without --tpu_name.")


class TuningOptions(TrainingOptions):
    train_file: Source | None = option(default=None, used_by="do_train", help="Your training data.")
    freeze_layers: int | None = option(
        default=None,
        minimum=-1,
        used_by="do_train",
        help="Train neither the embeddings nor the lowest so many layers, which is faster. -1 "
        "trains them all. By default, a classifier or tagger of your own data trains the upper "
        "half of a deep model.",
    )
    warmup_proportion: float = option(
        default=0.1,
        minimum=0,
        maximum=1,
        used_by="do_train",
        help="The share of steps over which the rate rises.",
    )

    def check(self) -> None:
        super().check()
        self.check_files()
        if self.do_train and not self.init_checkpoint and self.freeze_layers != -1:
            self.refuse("freeze_layers", "needs --init_checkpoint, or random layers would stay.")

    def check_files(self) -> None:
        if not self.has_training_data():
            self.require("do_train", "train_file")

    def has_training_data(self) -> bool:
        return bool(self.train_file)


class FineTuningOptions(TuningOptions):
    do_predict: bool | None = option(
        default=None,
        help="Predict on the test data. Unless given as false, --predict_file turns it on.",
    )
    predict_file: Source | None = option(
        default=None, used_by="do_predict", help="Data to predict on; needs no labels."
    )
    predict_batch_size: int | None = option(
        default=None,
        minimum=1,
        used_by="do_predict",
        help="The most examples predicted at once. By default, by tokens.",
    )

    def check_files(self) -> None:
        super().check_files()
        self.require("do_predict", "predict_file")


class OwnDataOptions(FineTuningOptions):
    eval_file: Source | None = option(
        default=None,
        used_by=EVALUATING,
        help="Data to evaluate on, which turns --do_eval on. By default, a share held out of "
        "--train_file.",
    )
    eval_share: float | None = option(
        default=None,
        minimum=0,
        maximum=0.9,
        used_by="do_train",
        help="The share of --train_file that is held out, and never trained on, when there is no "
        "--eval_file. By default a tenth, but a classifier ends by training on all of a small "
        "table.",
    )

    def outputs(self) -> list[str]:
        scores = ["class_scores.json"] if self.do_train or self.do_eval else []
        predictions = ["predictions.jsonl"] * bool(self.do_predict)
        return [*super().outputs(), *scores, *predictions, *[SEEN_FILE] * self.do_train]

    def check_files(self) -> None:
        super().check_files()
        if self.do_train and self.eval_file and self.eval_share:
            self.refuse("eval_share", "holds rows out in place of --eval_file. Give one of them.")


class FromScratchOptions(TrainingOptions):
    vocab_size: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="The size of a new vocabulary. By default, the config's.",
    )
    train_batch_tokens: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Tokens in a step: the most of --corpus, or the mean of a translation's targets. By "
        "default, to suit the run.",
    )
    num_train_steps: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Steps, in place of --num_train_epochs. For pretraining records, 100000 by default.",
    )
    num_warmup_steps: int | None = option(
        default=None,
        minimum=0,
        used_by="do_train",
        help="By default a tenth of the run, and at most 10000, or 4000 for translation.",
    )

    def check(self) -> None:
        super().check()
        if self.train_batch_size and self.train_batch_tokens:
            raise UserError("Give --train_batch_tokens or --train_batch_size, not both.")
        if self.num_train_steps and self.num_train_epochs is not None:
            raise UserError("Give --num_train_steps or --num_train_epochs, not both.")
