import functools
import itertools
import json
import random
import shutil

import numpy as np
import pytest
import tokenizers
from conftest import CONFIG, VOCABULARY, read_json_lines, read_results, run_bert

from bert import BertConfig, BertModel
from bert.checkpoints.loading import open_checkpoint
from bert.corpus.cache import open_cache
from bert.corpus.documents import Corpus
from bert.corpus.masking import mask_tokens
from bert.tasks.masked_lm.documents import DocumentData
from bert.tasks.masked_lm.head_start import look_at_neighbours
from bert.text.loading import load_tokenizer
from bert.text.wordpiece import wordpiece_tokenizer
from bert.training.fit import FitResult

TOKENIZER = wordpiece_tokenizer(VOCABULARY, lower_case=True)
PHRASES = ["ann lives in paris.", "bob works in rome.", "the film was great.", "a meal is fine."]
MODERN = {**CONFIG, "model_type": "modernbert", "type_vocab_size": 0, "hidden_dropout_prob": 0}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    draw = random.Random(0)
    documents = ["\n".join(draw.choices(PHRASES, k=draw.randint(1, 30))) for _ in range(150)]
    path = tmp_path_factory.mktemp("text") / "corpus.txt"
    path.write_text("\n\n".join(documents))
    path.with_name("modern.json").write_text(json.dumps(MODERN))
    return path


def from_scratch(text, folder, **flags):
    usual = {"corpus": text, "bert_config_file": text.with_name("modern.json"), "vocab_size": 200}
    usual |= {"max_seq_length": 32, "train_batch_tokens": 256, "output_dir": folder}
    return run_bert("run_pretraining", "--do_train", "--do_eval", **usual | flags)


@pytest.fixture(scope="module")
def pretrained(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    return folder, from_scratch(text, folder, num_train_epochs=3, learning_rate=5e-3)


def unmasked_sequences(data):
    indices = np.arange(len(data))
    examples = data.draw(indices, keys=indices)
    ids, target = examples.ids.values.copy(), examples.targets["masked_lm"]
    starts = examples.ids.bounds[target.positions.row_of_value]
    ids[starts + target.positions.values] = target.labels.values
    return np.split(ids, np.cumsum(examples.sequence_lengths)[:-1])


@pytest.mark.parametrize("length", [3, 16, 128])
def test_packing_loses_nothing_and_keeps_documents_apart(text, tmp_path, length):
    cache = open_cache(Corpus(str(text)), TOKENIZER, str(tmp_path), workers=1)
    mask = functools.partial(mask_tokens, tokenizer=TOKENIZER)
    documents = [list(ids) for ids in TOKENIZER.encode(text.read_text().split("\n\n"))]
    starts = np.cumsum([0, *map(len, documents)])
    for data in DocumentData(cache, TOKENIZER, length, mask).split():
        assert 0.005 < np.diff(data.held_out).sum() / cache.num_tokens <= 0.02
        assert data.draw(np.arange(len(data)), np.arange(len(data))).ids.lengths.all()
        is_wanted = np.isin(starts, data.held_out[:, 0]) == data.only_held_out
        left = [ids[:] for ids in itertools.compress(documents, is_wanted)]
        for first, *ids, last in unmasked_sequences(data):
            assert (first, last) == (TOKENIZER.cls_id, TOKENIZER.sep_id)
            assert 0 < len(ids) <= length - 2
            assert ids == left[0][: len(ids)]
            del left[0][: len(ids)]
            left = left if left[0] else left[1:]
        assert not left


def test_one_long_document_gives_up_only_its_end(tmp_path):
    (tmp_path / "book.txt").write_text("\n".join(PHRASES * 100))
    cache = open_cache(Corpus(str(tmp_path / "book.txt")), TOKENIZER, str(tmp_path), workers=1)
    mask = functools.partial(mask_tokens, tokenizer=TOKENIZER)
    train, held_out = map(unmasked_sequences, DocumentData(cache, TOKENIZER, 16, mask).split())
    assert len(held_out) / len(train) < 0.04
    everything = [each for sequence in train + held_out for each in sequence[1:-1]]
    assert everything == list(TOKENIZER.encode([" ".join(PHRASES * 100)])[0])


def test_a_byte_level_vocabulary_sees_the_spaces_between_sentences(tmp_path):
    text = "The film was good. We liked it. 好。很好。"
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator([text] * 3, special_tokens=["[CLS]", "[SEP]", "[MASK]"])
    backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    backend.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "text.txt").write_text(text)
    cache = open_cache(
        Corpus(str(tmp_path / "text.txt")), load_tokenizer(tmp_path), str(tmp_path), 1
    )
    assert backend.decode(cache.ids[:].tolist()) == text


def test_held_out_text_and_outputs_in_the_corpus_folder_are_not_trained_on(text, tmp_path):
    (tmp_path / "train.txt").write_text("ann lives in paris.\n" * 50)
    (tmp_path / "held.txt").write_text("quiz.\n" * 50)
    flags = {"corpus": tmp_path, "eval_file": tmp_path / "held.txt", "num_train_steps": 1}
    from_scratch(text, tmp_path / "run", **flags)
    assert "q" not in (tmp_path / "run/vocab.txt").read_text().split()
    assert "This run finished" in from_scratch(text, tmp_path / "run", **flags)
    with pytest.raises(SystemExit, match="Give --eval_file"):
        run_bert("run_pretraining", "--do_eval", corpus=tmp_path, output_dir=tmp_path / "run")


def test_a_finished_run_evaluates_again_and_refuses_other_text_at_once(text, pretrained, tmp_path):
    folder = shutil.copytree(pretrained[0], tmp_path / "run")
    from_scratch(text, folder, do_train=False)
    assert read_results(folder) == read_results(pretrained[0])
    (tmp_path / "other.txt").write_text("bob lives in oslo.\n" * 50)
    with pytest.raises(SystemExit, match="its data differs"):
        from_scratch(text, folder, corpus=tmp_path / "other.txt")
    assert len(list((folder / "cache").iterdir())) == 2
    run_bert("run_pretraining", "--do_eval", eval_file=tmp_path / "other.txt", output_dir=folder)
    assert read_results(folder)["loss"] > read_results(pretrained[0])["loss"]


def test_masks_are_fresh_for_each_key(text, tmp_path):
    cache = open_cache(Corpus(str(text)), TOKENIZER, str(tmp_path), workers=1)
    data = DocumentData(cache, TOKENIZER, 64, functools.partial(mask_tokens, tokenizer=TOKENIZER))
    first, other, again = data.draw(np.array([5, 5, 5]), keys=np.array([1, 2, 1])).ids
    assert list(first) == list(again) != list(other)


def test_one_command_goes_from_text_to_a_model_that_uses_context(text, pretrained):
    folder, log = pretrained
    assert "passes" in log
    assert "training takes about" in log
    # Word frequencies alone, with the tenth of the words that stay unmasked, give about 2.3.
    assert read_results(folder)["masked_lm_loss"] < 1.5
    model = BertModel.from_pretrained(folder / "model")
    assert model.config.vocab_size == len((folder / "vocab.txt").read_text().splitlines())


def test_a_second_run_reuses_the_vocabulary_and_tokens(text, pretrained, tmp_path):
    log = from_scratch(text, tmp_path, cache_dir=pretrained[0] / "cache", num_train_steps=1)
    assert "Reusing the tokens" in log
    assert "Learning a vocabulary" not in log


def test_accumulation_changes_neither_masks_nor_losses(text, tmp_path):
    losses = []
    for size in (8, 3):
        from_scratch(
            text,
            tmp_path / str(size),
            num_train_steps=4,
            micro_batch_size=size,
            precision="float32",
        )
        losses.append(
            [line["loss"] for line in read_json_lines(tmp_path / str(size) / "metrics.jsonl")]
        )
    np.testing.assert_allclose(*losses, atol=1e-5)


def test_continuing_resets_no_weight(text, pretrained, tmp_path):
    source = pretrained[0] / "model"
    flags = {"corpus": text, "init_checkpoint": source, "max_seq_length": 32, "num_train_steps": 2}
    run_bert("run_pretraining", "--do_train", output_dir=tmp_path, **flags)
    results = read_results(tmp_path)
    earlier = read_results(pretrained[0])["masked_lm_loss"]
    assert results["masked_lm_loss_before"] == pytest.approx(earlier, abs=1e-5)
    before, after = open_checkpoint(source), open_checkpoint(tmp_path)
    assert before.shapes == after.shapes
    assert 0 < max(abs(after.read(name) - before.read(name)).max() for name in before.shapes) < 0.01


def test_a_short_run_continues_at_a_lower_rate(text, pretrained, tmp_path, monkeypatch):
    rates = []

    def fit(task, train, dev, recipe, run, hardware, **_):
        rates.append(recipe.learning_rate)
        run.write_json("run.json", {"format_version": 2, "head": {"settings": {}}})
        return FitResult(0)

    monkeypatch.setattr("bert.tasks.stages.fit", fit)
    flags = {"corpus": text, "init_checkpoint": pretrained[0], "train_batch_tokens": 256}
    flags |= {"cache_dir": pretrained[0] / "cache", "max_seq_length": 32}
    monkeypatch.setattr("bert.tasks.masked_lm.plan._measure", lambda *_: {"masked_lm_loss": 0.0})
    monkeypatch.setattr("bert.tasks.reporting.Report.write", lambda _: None)
    for steps in 10, 100, 1000:
        out = tmp_path / str(steps)
        run_bert("run_pretraining", "--do_train", num_train_steps=steps, output_dir=out, **flags)
    assert 10 * rates[0] == pytest.approx(rates[1]) == rates[2]


def test_a_classic_model_keeps_the_pooler_that_does_not_train(text, small_model, tmp_path):
    flags = {"corpus": text, "init_checkpoint": small_model, "num_train_steps": 2}
    run_bert("run_pretraining", "--do_train", output_dir=tmp_path, **flags)
    poolers = [
        open_checkpoint(each).read("pooler/dense/kernel") for each in (small_model, tmp_path)
    ]
    np.testing.assert_array_equal(*poolers)


def test_a_sentencepiece_vocabulary_is_saved_with_the_model(text, tmp_path):
    flags = {"vocab_type": "sentencepiece", "do_whole_word_mask": True, "num_train_steps": 2}
    from_scratch(text, tmp_path / "run", **flags)
    (tmp_path / "line.txt").write_text("ann lives\n")
    paths = {"input_file": tmp_path / "line.txt", "output_file": tmp_path / "out.jsonl"}
    run_bert("extract_features", init_checkpoint=tmp_path / "run/model", **paths)
    tokens = [each["token"] for each in read_json_lines(tmp_path / "out.jsonl")[0]["features"]]
    assert "".join(tokens) == "[CLS]▁ann▁lives[SEP]"


def test_a_new_rotary_model_looks_at_its_neighbours():
    sizes = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 1}
    model = BertModel(BertConfig.from_dict(MODERN | sizes))
    look_at_neighbours(model)
    ids = np.tile(np.arange(10, 50), (2, 1))
    ids[1, 20] = 60
    same, changed = model(ids).sequence_output.numpy()
    effects = np.linalg.norm(same - changed, axis=1)
    assert effects[[18, 19, 21, 22]].min() > 5 * np.r_[effects[:10], effects[30:]].mean()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"num_train_steps": 5, "num_train_epochs": 1}, "not both"),
        ({"train_batch_size": 5}, "not both"),
        ({"input_file": "records"}, "either --corpus"),
        ({"eval_file": "missing.txt"}, "missing.txt"),
        ({"max_seq_length": 4096}, "limit of 128"),
    ],
)
def test_mistakes_stop_before_the_corpus_is_read(text, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        from_scratch(text, tmp_path, **flags)
    assert not (tmp_path / "cache").exists()
