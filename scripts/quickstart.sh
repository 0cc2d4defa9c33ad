#!/usr/bin/env bash
# From raw text to a pretrained model, a classifier and features, on the samples in data/.
# BERT_VENV chooses the virtual environment (.venv), and PYTHON the Python that makes it (python3).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/install.sh
install_pinned requirements.txt

out=out/quickstart
SECONDS=0

step() {
  printf '\n== %s\n$ %s\n' "$1" "${*:2}"
  "${@:2}"
}

step "1/4 Learn a vocabulary and pretrain a small encoder" \
  bert run_pretraining --corpus=data/corpus.txt --bert_config_file=modern-tiny --vocab_size=2000 \
  --do_lower_case --max_seq_length=32 --train_batch_tokens=1024 --num_train_steps=700 \
  --do_train --do_eval --output_dir=$out/pretrained --overwrite_output_dir

step "2/4 Fine-tune it to tell four topics apart" \
  bert run_classifier --train_file=data/questions_train.tsv --init_checkpoint=$out/pretrained/model \
  --do_train --output_dir=$out/classifier --overwrite_output_dir

step "3/4 Score it on questions that it has never seen" \
  bert run_classifier --eval_file=data/questions_test.tsv --do_eval --output_dir=$out/classifier

step "4/4 Write a vector for each token of a few sentences" \
  bert extract_features --input_file=data/sentences.txt --init_checkpoint=$out/pretrained/model \
  --output_file=$out/features.jsonl

accuracy=$(LC_ALL=C awk '$1 == "eval_accuracy" { printf "%.0f", 100 * $3 }' $out/classifier/eval_results.txt)
cat <<END

Held-out accuracy: $accuracy% (chance is 25%). That took $SECONDS seconds; the files are in $out.

This model has read only 60 KB of text. To go further:

  cd $(printf %q "$PWD") && source $(printf %q "${BERT_VENV:-.venv}")/bin/activate

  # Fine-tune a published model (a 90 MB download), on this table or on your own.
  bert run_classifier --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 \\
    --train_file=data/questions_train.tsv --output_dir=out/minilm --do_train --do_eval

  # Pretrain on your own text.
  bert run_pretraining --corpus=YOUR_FOLDER --bert_config_file=modern-mini \\
    --output_dir=out/mine --do_train --do_eval

  # List the commands.
  bert --help
END
