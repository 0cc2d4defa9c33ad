"""Fine-tunes a model to choose among a question's answers.

bert run_multiple_choice --train_file=train.jsonl --predict_file=new.jsonl \\
    --init_checkpoint=google-bert/bert-base-uncased --output_dir=choices --do_train

Each line is like {"question": "...", "choices": ["...", "..."], "answer": 1}.
"""

from bert.tasks.multiple_choice.options import ChoiceOptions

from bert.commands.training import run_training_command


def main() -> None:
    run_training_command("choice", ChoiceOptions, __doc__)


if __name__ == "__main__":
    main()
