import itertools
import json
import os
import random
import re
import shutil

import numpy as np
import pytest
import sentencepiece
import tokenizers
from conftest import CONFIG, VOCABULARY, read_json_lines, read_results, run_bert

import bert
from bert import BertConfig, BertModel
from bert.checkpoints.head import Head
from bert.tasks.tagging.entities import complete_tags, entity_scores, find_entities, has_scheme
from bert.tasks.tagging.network import TaggerNetwork, Words
from bert.text.loading import load_tokenizer
from bert.text.wordpiece import wordpiece_tokenizer

TOKENIZER = wordpiece_tokenizer(VOCABULARY, lower_case=True)
PHRASES = [
    *([(word, "O")] for word in ("the", "lives", "in", "films", "\u200b")),
    [("Ann", "B-PER")],
    [("Bob", "B-PER"), ("Caras", "I-PER")],
    [("Paris", "B-LOC")],
]


def make_sentences(count, seed, phrases=4):
    choose = random.Random(seed).choices
    return [list(itertools.chain(*choose(PHRASES, k=phrases))) for _ in range(count)]


def write_conll(path, sentences):
    path.write_text("\n\n".join("\n".join(map("\t".join, each)) for each in sentences) + "\n")
    return path


def spell(entities, length, scheme):
    """The tags for (type, start, end) entities. `scheme` has the first, inner, last and only."""
    tags = ["O"] * length
    for name, start, end in entities:
        inner = end - start - 2
        prefixes = scheme[3] if inner < 0 else scheme[0] + scheme[1] * inner + scheme[2]
        tags[start:end] = [f"{prefix}-{name}" for prefix in prefixes]
    return tags


@pytest.mark.parametrize("scheme", ["BIIB", "BIES", "BILU", "BMES"])
def test_entities_are_found_in_every_scheme(scheme):
    rng = random.Random(0)
    for _ in range(100):
        cuts = itertools.pairwise(sorted(rng.sample(range(13), 6)))
        entities = [(rng.choice(["A", "B-c"]), *span) for span in cuts if rng.random() < 0.7]
        assert find_entities(spell(entities, 12, scheme)) == entities
        tags = spell([("PER", *span) for _, *span in entities], 12, scheme)
        assert find_entities(re.sub("(.)-(.*)", r"\2-\1", t) for t in tags) == find_entities(tags)


def test_a_tag_that_continues_nothing_starts_an_entity():
    found = find_entities(["I-A", "I-A", "B-A", "I-B", "O", "E-B", "I-B"])
    assert found == [("A", 0, 2), ("A", 2, 3), ("B", 3, 4), ("B", 5, 6), ("B", 6, 7)]


def test_an_entity_needs_its_type_and_both_ends():
    truth = [["B-A", "I-A", "B-B"], ["I-A"], ["I-A", "O"]]
    predicted = [["B-A", "O", "B-C"], ["B-A"], ["B-A", "B-A"]]
    overall, by_type = entity_scores(map(find_entities, truth), map(find_entities, predicted))
    assert overall == {"precision": 2 / 5, "recall": 2 / 4, "f1": 4 / 9}
    assert by_type["A"] == {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7, "support": 3}
    assert [(by_type[name]["f1"], by_type[name]["support"]) for name in "BC"] == [(0, 1), (None, 0)]


@pytest.mark.parametrize(
    "seen, expected",
    [
        ("B-A I-B", "O B-A I-A B-B I-B"),
        ("O S-A", "O B-A I-A E-A S-A"),
        ("O U-A B-A", "O B-A I-A L-A U-A"),
        ("O B", "O B I"),
        ("O B_A", "O B_A I_A"),
        ("O PER-B LOC_I", "O B-LOC I-LOC B-PER I-PER"),
        ("O B-per b-PER I_Per per-i", "O B-PER I-PER"),
        ("O S-VITAMIN-B", "O B-VITAMIN-B I-VITAMIN-B E-VITAMIN-B S-VITAMIN-B"),
    ],
)
def test_a_scheme_is_completed(seen, expected):
    assert complete_tags(seen.split()) == tuple(expected.split())


@pytest.mark.parametrize("tags", ["NOUN VERB -LRB-", "L O U", "A D I N O V", "N-S N-M V", "b m n"])
def test_other_tags_have_no_scheme(tags):
    assert not has_scheme(tags.split())
    assert sorted(complete_tags(tags.split())) == sorted(tags.split())


@pytest.fixture(scope="module")
def encoder():
    return BertModel(BertConfig(**CONFIG), blank=True)


@pytest.mark.parametrize("length", [3, 4, 9, 16, 204])
def test_every_word_is_one_target_at_its_first_token(encoder, length):
    rng = random.Random(length)
    first_pieces = {"Ann": "ann", "films": "film", "\u200b": "[UNK]", "": "[UNK]", "7" * 40: "7"}
    sentences = [rng.choices(list(first_pieces), k=size) for size in (0, 1, 5, 0, 60, 300, 2)]
    sentences.append(["Ann"] * (length - 1))
    tags = [rng.choices("abc", k=len(sentence)) for sentence in sentences]
    task = TaggerNetwork(
        encoder, Head("tagger", ("a", "b"), settings={"max_seq_length": length}), None
    )
    examples = task.encode(Words.encode(TOKENIZER, sentences), tags)
    positions, labels, weights = examples.targets["tag"]
    read = np.concatenate([ids[at] for ids, at in zip(examples.ids, positions, strict=True)])
    assert TOKENIZER.tokens(read) == [first_pieces[word] for word in itertools.chain(*sentences)]
    learned = np.where(weights.values, np.array(["a", "b"])[labels.values], "c")
    assert learned.tolist() == list(itertools.chain(*tags))
    assert examples.ids.lengths.max() == length
    assert positions.lengths.min() > 0


@pytest.mark.parametrize("kind", ["bytes", "unigram", "sentencepiece", "sentencepiece_spaces"])
def test_words_get_the_tokens_that_they_have_in_running_text(tmp_path, kind):
    text = "ann lives in paris and bob works in rome unlike cara"
    if kind.startswith("sentencepiece"):
        path = tmp_path / "pieces.model"
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([text]),
            model_prefix=tmp_path / "pieces",
            vocab_size=40,
            hard_vocab_limit=False,
            user_defined_symbols=["[CLS]", "[SEP]"],
            remove_extra_whitespaces=kind == "sentencepiece",
            minloglevel=2,
        )
    else:
        is_bytes, path = kind == "bytes", tmp_path / "tokenizer.json"
        trained = (
            tokenizers.ByteLevelBPETokenizer()
            if is_bytes
            else tokenizers.SentencePieceUnigramTokenizer()
        )
        trained.train_from_iterator(
            [text], 300, special_tokens=["<s>", "</s>"], show_progress=False
        )
        trained.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
        trained.save(str(path))
    tokenizer = load_tokenizer(str(path))
    words = Words.encode(tokenizer, [text.split()])
    expected = tokenizer.encode([" " * (kind == "bytes") + text]).values
    assert words.ids.values.tolist() == expected.tolist()
    assert words.firsts[0].tolist() == np.flatnonzero(~tokenizer.continues_word[expected]).tolist()


@pytest.fixture(scope="module")
def run(small_model, tmp_path_factory):
    """A trained run with held-out sentences, and what it was asked to tag."""
    folder = tmp_path_factory.mktemp("tagger")
    wanted = [*make_sentences(5, seed=1), [], *make_sentences(1, seed=2, phrases=30)]
    lines = (json.dumps({"tokens": [word for word, _ in each]}) + "\n" for each in wanted)
    (folder / "new.jsonl").write_text("".join(lines))
    run_bert(
        "run_tagger",
        *("--do_train", "--do_eval", "--do_predict"),
        train_file=write_conll(folder / "train.conll", make_sentences(200, seed=0)),
        predict_file=folder / "new.jsonl",
        init_checkpoint=small_model,
        output_dir=folder / "out",
        max_seq_length=10,
        learning_rate=1e-2,
        num_train_epochs=5,
        train_batch_size=16,
    )
    return folder, wanted


def test_training_learns_the_entities(run):
    out = run[0] / "out"
    assert read_results(out)["eval_f1"] > 0.95
    assert list(json.loads((out / "class_scores.json").read_text())) == ["LOC", "PER"]
    labels = json.loads((out / "model/config.json").read_text())["id2label"]
    assert list(labels.values()) == ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]


def test_predictions_cover_every_word_of_every_sentence(run):
    folder, wanted = run
    lines = read_json_lines(folder / "out/predictions.jsonl")
    assert [list(zip(line["words"], line["tags"], strict=True)) for line in lines] == wanted
    names = {"Ann": "PER", "Bob Caras": "PER", "Paris": "LOC"}
    for line in lines:
        texts = re.findall("|".join(names), " ".join(line["words"]))
        assert [entity["text"] for entity in line["entities"]] == texts
        for entity in line["entities"]:
            assert " ".join(line["words"][entity["start"] : entity["end"]]) == entity["text"]
            assert entity["type"] == names[entity["text"]] and 0.5 < entity["score"] <= 1


def test_a_saved_model_holds_out_the_same_sentences(run, tmp_path):
    folder, _ = run
    flags = {"init_checkpoint": folder / "out/model", "output_dir": tmp_path}
    run_bert("run_tagger", "--do_eval", train_file=folder / "train.conll", **flags)
    loss = read_results(folder / "out")["eval_loss"]
    assert read_results(tmp_path)["eval_loss"] == pytest.approx(loss, rel=1e-4)


def test_wrong_gold_tags_lower_the_scores(run, tmp_path):
    gold = [[("Ann", "B-PER"), ("in", "O"), ("Paris", "B-LOC"), ("films", "I-LOC")]]
    flags = {"init_checkpoint": run[0] / "out", "output_dir": tmp_path / "out"}
    run_bert("run_tagger", "--do_eval", eval_file=write_conll(tmp_path / "dev", gold), **flags)
    results = read_results(tmp_path / "out")
    assert (results["eval_f1"], results["eval_accuracy"]) == (1 / 2, 3 / 4)


def relabelled(run, folder, old, new):
    config = shutil.copytree(run[0] / "out/model", folder / "model") / "config.json"
    config.write_text(re.sub(old, new, config.read_text()))
    return config.parent


def test_a_head_for_the_same_tags_in_another_order_trains_further(run, tmp_path):
    model = relabelled(run, tmp_path, "-LOC", "-TOWN")
    data = write_conll(tmp_path / "train", [[("Ann", "B-PER"), ("in", "O"), ("Paris", "B-TOWN")]])
    flags = {"train_file": data, "eval_file": data, "learning_rate": 0, "num_train_epochs": 1}
    out = tmp_path / "out"
    run_bert(
        "run_tagger", "--do_train", "--do_eval", init_checkpoint=model, output_dir=out, **flags
    )
    assert read_results(out)["eval_loss"] < 0.5  # a new head would give log(5)


def test_other_spellings_of_the_tags_train_the_same_model(small_model, tmp_path):
    rng, clean = random.Random(0), make_sentences(12, seed=0)

    def respelt(tag):
        return rng.choice([tag, tag.lower(), tag.capitalize(), re.sub("(.)-(.*)", r"\2-\1", tag)])

    mixed = [[(word, respelt(tag)) for word, tag in each] for each in clean * 2]
    for name, train, dev in ("clean", clean, clean), ("mixed", mixed[:12], mixed[12:]):
        log = run_bert(
            "run_tagger",
            "--do_train",
            train_file=write_conll(tmp_path / "train", train),
            eval_file=write_conll(tmp_path / "dev", dev),
            init_checkpoint=small_model,
            output_dir=tmp_path / name,
            num_train_epochs=1,
        )
        assert "The tags are O, B-LOC, I-LOC, B-PER, I-PER." in log
    assert read_results(tmp_path / "mixed") == read_results(tmp_path / "clean")
    assert "o as O" in log
    assert f"B-LOC {sum(each.count(('Paris', 'B-LOC')) for each in clean)}" in log


def test_a_model_whose_labels_end_in_their_prefix_gives_entities(run, tmp_path):
    model = relabelled(run, tmp_path, '"([BI])-(PER|LOC)"', r'"\2-\1"')
    result = bert.Tagger.load(model).predict(["Bob Caras in Paris"])[0]
    assert result.tags == ["PER-B", "PER-I", "O", "LOC-B"]
    assert [(e.type, e.text) for e in result.entities] == [("PER", "Bob Caras"), ("LOC", "Paris")]
    gold = write_conll(tmp_path / "dev", [[("Ann", "B-per"), ("in", "o"), ("Paris", "LOC-B")]])
    treebank = tmp_path / "new.conllu"
    treebank.write_text("1\tAnn\tAnn\tPROPN" + "\t_" * 6)
    flags = {"eval_file": gold, "predict_file": treebank, "output_dir": tmp_path / "out"}
    run_bert("run_tagger", "--do_eval", "--do_predict", init_checkpoint=model, **flags)
    results = read_results(tmp_path / "out")
    assert (results["eval_f1"], results["eval_accuracy"]) == (1, 1)
    assert read_json_lines(tmp_path / "out/predictions.jsonl")[0]["words"] == ["Ann"]


def test_tags_without_a_scheme_are_scored_by_accuracy(run, tmp_path):
    model = relabelled(run, tmp_path, '"([BI])-', r'"\1x')
    gold = write_conll(tmp_path / "dev", [[("Ann", "BxPER"), ("in", "O"), ("Paris", "O")]])
    flags = {"eval_file": gold, "predict_file": gold, "output_dir": tmp_path / "out"}
    run_bert("run_tagger", "--do_eval", "--do_predict", init_checkpoint=model, **flags)
    results = read_results(tmp_path / "out")
    assert "eval_f1" not in results and results["eval_accuracy"] == pytest.approx(2 / 3)
    assert json.loads((tmp_path / "out/class_scores.json").read_text())["O"]["recall"] == 1 / 2
    assert read_json_lines(tmp_path / "out/predictions.jsonl")[0]["entities"] == []


@pytest.mark.parametrize(
    "train, dev, message",
    [
        ("a O\nb B-X", "a O\n\nb I-X\nc B-Y", r'dev, line 4: tag "B-Y" .*\(O, B-X, I-X\)'),
        ("a NOUN\nb VERB", "a ADJ", r'dev, line 1: tag "ADJ" is not among'),
        ("a O\nb B-X\nc 0", "a O", r'train, line 3: tag "0" is neither O nor'),
        ("a O\nb O", "a O", "nothing to learn"),
        ("a O\nb o", "a O", "nothing to learn"),
        ("a NOUN\nb VERB\nc noun", "a VERB", 'line 3: tag "noun" differs only in case from "NOUN"'),
        ("a NOUN\nb VERB", "a verb", 'dev, line 1: tag "verb" is not among'),
        ("a O\nb PER-B\nc E-MAIL-B", "a O", 'line 3: tag "E-MAIL-B" has a prefix at either end'),
        ("a O\nb B-X", "a\nb", "dev, line 1: the words have no tags"),
    ],
)
def test_mistakes_stop_the_run_before_training(small_model, tmp_path, train, dev, message):
    (tmp_path / "train").write_text(train)
    (tmp_path / "dev").write_text(dev)
    files = {"train_file": tmp_path / "train", "eval_file": tmp_path / "dev"}
    with pytest.raises(SystemExit, match=message):
        run_bert(
            "run_tagger", "--do_train", init_checkpoint=small_model, output_dir=tmp_path, **files
        )
    assert not (tmp_path / "run.json").exists()


def test_a_pipe_is_not_used_up_before_it_is_read(small_model, tmp_path):
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb") as file:
        file.write(b"a O\nb B-X\n")
        file.close()
        flags = {"train_file": f"/dev/fd/{reader}", "init_checkpoint": small_model}
        with pytest.raises(SystemExit, match="is a pipe"):
            run_bert("run_tagger", "--do_train", output_dir=tmp_path, **flags)


def test_running_text_is_not_taken_for_columns(run, tmp_path):
    flags = {"init_checkpoint": run[0] / "out/model", "output_dir": tmp_path / "out"}
    for name in "text.conll", "text.txt":
        (tmp_path / name).write_text("Ann lives in Paris\nthe films in the\n")
    with pytest.raises(SystemExit, match="one word on each line"):
        run_bert("run_tagger", predict_file=tmp_path / "text.conll", **flags)
    run_bert("run_tagger", predict_file=tmp_path / "text.txt", **flags)
    first, _ = read_json_lines(tmp_path / "out/predictions.jsonl")
    assert [(each["start"], each["end"]) for each in first["entities"]] == [(0, 3), (13, 18)]


def test_spans_that_no_tags_can_show_still_count(run):
    rows = [
        {"text": "Bob Caras in  Paris", "label": [[0, 9, "PER"], [0, 3, "PER"], [14, 19, "LOC"]]},
        {"text": "Ann lives in Paris", "label": [[0, 3, "PER"], [13, 16, "LOC"]]},
    ]
    scores = bert.Tagger.load(run[0] / "out").evaluate(rows)
    assert (scores["overlapping_spans"], scores["cut_spans"]) == (1, 1)
    assert (scores["precision"], scores["recall"]) == (3 / 4, 3 / 5)


def test_rows_that_occur_in_training_are_counted_and_left_out(run):
    seen = [
        dict(zip(["tokens", "tags"], zip(*each, strict=True), strict=True))
        for each in make_sentences(20, seed=0)
    ]
    new = {"tokens": ["Ann", "Paris"], "tags": ["B-PER", "B-PER"]}
    scores = bert.Tagger.load(run[0] / "out").evaluate([*seen, new])
    assert scores["seen_rows"] >= 15 and scores["seen_rows"] + scores["new_rows"] == 21
    assert scores["f1_low"] < scores["f1"] < scores["f1_all_rows"] < 1


def test_the_report_says_that_the_same_rows_chose_the_model(run):
    assert "The same rows chose the model" in (run[0] / "out/report.html").read_text()


def test_predictions_find_the_text_in_each_tools_export(run):
    model, text = bert.Tagger.load(run[0] / "out"), "Ann lives in Paris"
    prodigy = {"text": text, "tokens": [{"text": "Ann", "start": 0, "end": 3}], "spans": []}
    for row in prodigy, {"id": 1, "data": {"text": text}, "annotations": []}:
        assert model.predict([row]) == model.predict([text])
