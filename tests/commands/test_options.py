"""No flag is ignored in silence. These rules read no file and need no model."""

import logging

import pytest

from bert.commands import cli
from bert.errors import UserError
from bert.tasks.answering.options import SquadOptions
from bert.tasks.classification.options import ClassifierOptions
from bert.tasks.masked_lm.options import PretrainingOptions
from bert.tasks.tagging.options import TaggerOptions
from bert.tasks.translation.options import TranslationOptions

GLUE = ClassifierOptions, "--do_train --task_name=mrpc --data_dir=d"
TABLES = ClassifierOptions, "--do_train --train_file=t"
TAGS = TaggerOptions, "--do_train --train_file=t"
SQUAD = SquadOptions, "--do_train --train_file=t"
RECORDS = PretrainingOptions, "--do_train --input_file=t"
CORPUS = PretrainingOptions, "--do_train --corpus=t"
PAIRS = TranslationOptions, "--do_train --train_source=s --train_target=t"
SCORING = "--do_eval or --eval_steps or --early_stopping_patience"


def checked(command, more=""):
    options = cli.parse(command[0], f"--output_dir=out {command[1]} {more}".split())
    options.check()
    options.warn_of_idle_flags()
    return options


@pytest.fixture
def warnings(monkeypatch):
    lines = []
    monkeypatch.setattr(logging.getLogger("bert.options"), "warning", lines.append)
    return lines


@pytest.mark.parametrize("command", [TABLES, TAGS, SQUAD, PAIRS])
def test_a_file_to_predict_on_is_predicted_on_unless_the_switch_says_no(command):
    assert not checked(command).do_predict
    assert checked(command, "--predict_file=p").do_predict
    assert checked(command, "--nodo_train --predict_file=p").do_predict
    assert not checked(command, "--predict_file=p --do_predict=false").do_predict


def test_a_file_to_evaluate_on_is_evaluated_on():
    assert checked(RECORDS, "--eval_file=e").do_eval
    assert checked(TAGS, "--nodo_train --do_predict --predict_file=p --eval_file=e").do_eval
    assert not checked(SQUAD, "--do_eval --predict_file=p").do_predict


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (TABLES, "--nodo_train --eval_file=e --nodo_eval", "Nothing to do"),
        (GLUE, "--text_column=a", "--text_column is for tables of your own"),
        (GLUE, "--eval_share=0.2", "--eval_share is for tables of your own"),
        (GLUE, "--language=de", "--language is for --task_name=xnli"),
        (TABLES, "--data_dir=d", "--data_dir needs --task_name"),
        (TABLES, "--problem_type=regression --label_separator=;", "--label_separator is for"),
        (TAGS, "--eval_file=e --eval_share=0.2", "in place of --eval_file"),
        (RECORDS, "--cache_dir=c", "--cache_dir works with --corpus"),
        (RECORDS, "--corpus_format=wiki", "--corpus_format works with --corpus"),
        (RECORDS, "--num_train_epochs=0", "nothing to train"),
        (RECORDS, "--eval_steps=5", "need held-out records"),
        (PAIRS, "--eval_target=e", "Give both --eval_source and --eval_target"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(command, flags, message):
    with pytest.raises(UserError, match=message):
        checked(command, flags)


@pytest.mark.parametrize(
    ("command", "flags", "warning"),
    [
        (GLUE, "--nodo_train --do_eval --learning_rate=1", "--do_train: --learning_rate."),
        (TAGS, "--nodo_train --do_eval --eval_file=e", "--do_train: --train_file."),
        (CORPUS, "--nodo_train --do_eval --eval_file=e", "--do_train: --corpus."),
        (TAGS, "--predict_file=p --nodo_predict", "--do_predict: --predict_file."),
        (TAGS, "--tpu_name=n --tpu_zone=z", "--use_tpu: --tpu_name, --tpu_zone."),
        (TAGS, "--eval_file=e --nodo_eval", f"{SCORING}: --eval_file."),
        (SQUAD, "--predict_file=p --nodo_predict", f"--do_predict or {SCORING}: --predict_file."),
        (SQUAD, "--n_best_size=3", "--predict_file: --n_best_size."),
        (PAIRS, "--beam_size=1", "--eval_source or --predict_file: --beam_size."),
    ],
)
def test_a_flag_whose_switch_is_off_is_named(warnings, command, flags, warning):
    checked(command, flags)
    assert warnings == [f"Not used without {warning}"]


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        (GLUE, "--do_eval --max_seq_length=128 --train_batch_size=32 --num_train_epochs=3.0"),
        (GLUE, "--task_name=XNLI --language=de --iterations_per_loop=5 --num_tpu_cores=1"),
        (SQUAD, "--do_predict --predict_file=p --use_tpu --tpu_name=n --version_2_with_negative"),
        (RECORDS, "--do_eval --max_predictions_per_seq=20 --num_train_steps=9 --max_eval_steps=5"),
        (TAGS, "--nodo_train --do_eval"),  # on the rows that were held out of --train_file
        (CORPUS, "--nodo_train --do_eval"),
    ],
)
def test_flags_that_are_all_in_use_pass_quietly(warnings, command, flags):
    checked(command, flags)
    assert not warnings


@pytest.mark.parametrize("flags", ["--tpu_zone=z --gcp_project=p", "--tpu_name=n"])
def test_the_originals_spare_tpu_flags_are_a_warning(caplog, flags):
    checked(SQUAD, f"--use_tpu --master=m {flags}")
    assert "--tpu_name" in caplog.text
