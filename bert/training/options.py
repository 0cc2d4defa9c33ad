"""The flags that commands share. `None` leaves a value to the model, the data or the task."""

from bert.options import Options, option

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


class ModelOptions(Options):
    init_checkpoint: str | None = option(
        default=None,
        help="A Google checkpoint, a Hugging Face folder, a hub id or an earlier output_dir.",
    )
    bert_config_file: str | None = option(
        default=None,
        help="A config file, or a size such as base or modern-mini. By default, the checkpoint's.",
    )
    vocab_file: str | None = option(
        default=None,
        help="A vocab.txt, a SentencePiece model or their folder. By default, the checkpoint's.",
    )
    do_lower_case: bool | None = option(
        default=None, help="Whether to lower-case the text. By default, as the model was trained."
    )
    max_seq_length: int | None = option(
        default=None, minimum=3, help="The most tokens that the model reads at once."
    )
    precision: str = option(
        default="auto",
        choices=PRECISIONS,
        help="The type of matrix products. auto trains in mixed precision where the hardware has "
        "it, and predicts in float32.",
    )
    use_tpu: bool = option(default=False, help="Run a training command on the TPU of --tpu_name.")
    master: str | None = option(default=None, help="A TPU's grpc:// address, for --tpu_name.")
    num_tpu_cores: int = option(default=8, help="Has no effect: all of a TPU's cores are used.")


class TrainingOptions(ModelOptions):
    output_dir: str = option(help="Where checkpoints and results go. The same command resumes it.")
    overwrite_output_dir: bool = option(
        default=False, help="Delete the run in --output_dir, and start again."
    )
    do_train: bool = option(default=False, help="Train.")
    do_eval: bool = option(default=False, help="Evaluate, and write eval_results.txt.")
    train_batch_size: int | None = option(
        default=None, minimum=1, help="Examples in a step, over all devices. Usually 32."
    )
    micro_batch_size: int | None = option(
        default=None,
        minimum=1,
        help="The most examples that a device takes at once. Saves memory, and changes no result.",
    )
    eval_batch_size: int | None = option(
        default=None, minimum=1, help="The most examples evaluated at once. By default, by tokens."
    )
    learning_rate: float | None = option(
        default=None, minimum=0, help="The peak rate. The log shows the default that was chosen."
    )
    random_seed: int = option(
        default=12345,
        minimum=0,
        maximum=2**31 - 1,
        help="Seeds new weights, dropout, masking and the order of the data.",
    )
    save_checkpoints_steps: int = option(default=1000, minimum=1, help="Steps between checkpoints.")
    save_checkpoints_secs: float = option(
        default=1800, minimum=0, help="The most seconds between checkpoints."
    )
    keep_checkpoint_max: int = option(
        default=5, minimum=0, help="How many checkpoints to keep; 0 keeps all."
    )
    eval_steps: int | None = option(
        default=None, minimum=1, help="Evaluate after every so many steps, and keep the best model."
    )
    early_stopping_patience: int | None = option(
        default=None, minimum=1, help="Stop after this many evaluations with no better score."
    )
    iterations_per_loop: int = option(default=1000, help="Has no effect.")
    tpu_name: str | None = option(
        default=None, help="For --use_tpu: a name or an address. By default, this machine's TPU."
    )
    tpu_zone: str | None = option(default=None, help="The TPU's zone. By default, this machine's.")
    gcp_project: str | None = option(
        default=None, help="The TPU's project. By default, this machine's."
    )


class FineTuningOptions(TrainingOptions):
    do_predict: bool = option(default=False, help="Predict on the test data.")
    predict_batch_size: int | None = option(
        default=None, minimum=1, help="The most examples predicted at once. By default, by tokens."
    )
    num_train_epochs: float | None = option(
        default=None,
        minimum=0,
        help="Passes over the data: 3 for GLUE and SQuAD, else to suit the model and the data.",
    )
    warmup_proportion: float = option(
        default=0.1, minimum=0, maximum=1, help="The share of steps over which the rate rises."
    )
