"""`run_translation` and `Translator`, on a language pair that a tiny model learns in seconds."""

import json
import random
import shutil

import numpy as np
import pytest
import sacrebleu
from conftest import read_json_lines, read_results, run_bert

import bert
from bert import BertConfig, UserError
from bert.checkpoints.loading import open_checkpoint
from bert.corpus.vocabulary import train_tokenizer
from bert.tasks.translation.metrics import bleu_tokenizer

NOUNS = {"dog": "Hund", "cat": "Kater", "bird": "Vogel", "bear": "Bär", "lion": "Löwe"}
VERBS = {"sees": "sieht", "hears": "hört", "likes": "mag", "seeks": "sucht"}
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
CONFIG = BertConfig.transformer(
    70, intermediate_size=64, hidden_dropout_prob=0.0, norm_first=True, **SIZES
)
RECIPE = {"num_train_steps": 160, "train_batch_tokens": 256, "average_checkpoints": 3}


def pairs(count, seed):
    """The verb moves to the end, and a third of the sentences have no object."""
    draw = random.Random(seed)
    for _ in range(count):
        nouns, verb = draw.sample(list(NOUNS), draw.choice([1, 2, 2])), draw.choice(list(VERBS))
        source = " ".join([nouns[0], verb, *nouns[1:]])
        yield f"{source}.", " ".join([*map(NOUNS.get, nouns), VERBS[verb]]) + "."


def write(path, lines, end="\n", encoding="utf-8"):
    path.write_bytes("".join(line + end for line in lines).encode(encoding))
    return path


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    flags = {"bert_config_file": write(folder / "config.json", [CONFIG.to_json_string()])}
    for name, count in ("train", 400), ("eval", 30):
        for side, lines in zip(
            ("source", "target"), zip(*pairs(count, name), strict=True), strict=True
        ):
            flags[f"{name}_{side}"] = write(folder / f"{name}.{side}", lines)
    return flags | {"max_seq_length": 24, "precision": "float32"}


@pytest.fixture(scope="module")
def trained(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("translation")
    settings = RECIPE | {"predict_file": flags["eval_source"], "output_dir": folder}
    return folder, run_bert("run_translation", "--do_train", "--do_predict", **flags, **settings)


@pytest.fixture(scope="module")
def translator(trained):
    return bert.Translator.load(trained[0])


def test_it_learns_to_translate_and_scores_as_sacrebleu_does(flags, trained):
    folder, log = trained
    answers = (folder / "translations.txt").read_text().splitlines()
    references = flags["eval_target"].read_text().splitlines()
    assert np.mean([a == b for a, b in zip(answers, references, strict=True)]) > 0.9
    results, signatures = read_results(folder), json.loads((folder / "signatures.json").read_text())
    for name, measure in ("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF()):
        assert results[name] == pytest.approx(measure.corpus_score(answers, [references]).score)
        assert signatures[name] == str(measure.get_signature()) and signatures[name] in log
    assert references[0] in (folder / "report.html").read_text()


def test_the_rate_warms_up_and_then_falls_with_the_root_of_the_step(trained):
    lines = read_json_lines(trained[0] / "metrics.jsonl")
    peak = json.loads((trained[0] / "run.json").read_text())["learning_rate"]
    for line in lines:
        expected = peak * min(line["step"] / 16, (16 / line["step"]) ** 0.5)
        assert line["learning_rate"] == pytest.approx(expected, rel=1e-5)
    assert len(lines) >= 20


def test_the_model_is_the_mean_of_its_last_checkpoints(trained):
    folder, name = trained[0], "decoder/blocks/0/source_attention/query/kernel"
    last = [open_checkpoint(f"{folder}/model.ckpt-{step}").read(name) for step in (152, 156, 160)]
    model = bert.EncoderDecoder.from_pretrained(folder)
    kernel = model.decoder.blocks[0].source_attention.query.kernel
    np.testing.assert_allclose(kernel, np.mean(last, axis=0), atol=1e-6)
    assert np.abs(kernel - last[-1]).max() > 1e-4


def test_a_rerun_keeps_the_mean_after_old_checkpoints_are_deleted(flags, trained, tmp_path):
    folder, weights = shutil.copytree(trained[0], tmp_path / "run"), "model/model.safetensors"
    for path in folder.glob("model.ckpt-15*"):
        path.unlink()
    own = {name: value for name, value in flags.items() if not name.startswith("eval")}
    run_bert("run_translation", "--do_train", output_dir=folder, **own | RECIPE)
    assert (folder / weights).read_bytes() == (trained[0] / weights).read_bytes()


def test_every_interface_gives_the_same_translations(flags, trained, translator, tmp_path):
    expected = (trained[0] / "translations.txt").read_text().splitlines()
    lines = flags["eval_source"].read_text().splitlines()
    results = translator.predict(lines)
    assert [each.translation for each in results] == expected
    assert translator.predict(lines[3]).score == pytest.approx(results[3].score, abs=1e-5)
    source, output = write(tmp_path / "in.txt", lines), tmp_path / "out.jsonl"
    run_bert("predict", init_checkpoint=trained[0], input_file=source, output_file=output)
    assert [line["translation"] for line in read_json_lines(output)] == expected


def test_blank_lines_stay_and_a_long_line_is_translated_whole(translator):
    sources, targets = zip(*pairs(12, seed=5), strict=True)
    one_by_one = [each.translation for each in translator.predict(sources)]
    lines = ["", "\n".join(sources), " \t", "dog " * 200]
    blank, long, spaces, endless = translator.predict(lines)
    assert (
        blank.translation == spaces.translation == ""
        and translator.predict([""])[0].translation == ""
    )
    assert long.translation == " ".join(one_by_one) and long.translation.count(".") == len(targets)
    assert endless.translation.count("Hund") >= 200 // 23


def test_a_line_that_fits_but_is_longer_than_any_learnt_loses_no_sentence(translator):
    line = "dog sees cat. Cat hears. Bird likes lion."
    assert len(translator.tokenizer.encode([line]).values) < translator.max_length
    parts = translator.predict(["dog sees cat.", "Cat hears.", "Bird likes lion."])
    assert translator.predict(line).translation == " ".join(each.translation for each in parts)


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("Öffnungszeiten ändern", "13a"),
        ("Настройки конфиденциальности", "13a"),
        ("請打開 Windows 的設定。", "zh"),
        ("東京都知事選挙の結果を発表。", "char"),
        ("สุนัขวิ่ง ในสวน", "char"),
    ],
)
def test_bleu_counts_characters_only_in_scripts_without_spaces(reference, name):
    assert bleu_tokenizer([reference] * 3) == name


def test_a_wordpiece_vocabulary_works_with_a_warning_of_what_it_loses(flags, trained, tmp_path):
    words = [*NOUNS, *VERBS, "hund", "kater", "vogel", "bar", "lowe", "sieht", "hort", "mag"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", "such", "##t", *words]
    lines = ["dog\u2028sees.", "", "cat\rhears."]
    own = {"vocab_file": write(tmp_path / "vocab.txt", pieces), "output_dir": tmp_path / "out"}
    own |= {"predict_file": write(tmp_path / "lines", lines), "num_train_steps": 4}
    own |= {"eval_steps": 2, "precision": "float16", "micro_batch_size": 3, "train_batch_size": 8}
    log = run_bert("run_translation", "--do_train", "--do_predict", **flags | own)
    assert '"Bär mag." becomes "bar mag ."' in log and "vocabulary changes" not in trained[1]
    assert (tmp_path / "out/translations.txt").read_text().count("\n") == len(lines)


def test_files_as_windows_saves_them_give_the_same_scores(flags, trained, tmp_path):
    saved = {
        name: write(
            tmp_path / name, [*flags[name].read_text().splitlines(), *end], "\r\n", "utf-8-sig"
        )
        for name, end in (("eval_source", []), ("eval_target", ["", " "]))
    }
    run_bert(
        "run_translation",
        "--do_eval",
        init_checkpoint=trained[0],
        output_dir=tmp_path / "out",
        **saved,
    )
    assert read_results(tmp_path / "out") == pytest.approx(read_results(trained[0]), rel=1e-4)


def test_a_trained_model_trains_on_and_unusable_pairs_are_counted(flags, trained, tmp_path):
    source = write(tmp_path / "s", ["dog sees.", "", "cat sees.", "dog " * 30, "cat hears."])
    target = write(tmp_path / "t", ["Hund sieht.", "", "", "Hund", "Kater hört."])
    own = {"train_source": source, "train_target": target, "output_dir": tmp_path / "out"}
    own |= {"init_checkpoint": trained[0], "num_train_steps": 1, "max_seq_length": 24}
    log = run_bert("run_translation", "--do_train", **own)
    assert "1 of 5 pairs have text on one side only, the first on line 3" in log
    assert "1 of 5 pairs are over --max_seq_length=24 tokens, the first on line 4" in log
    assert "Training on 2 examples" in log and "New: none" in log
    assert read_json_lines(tmp_path / "out/metrics.jsonl")[0]["loss"] < 1.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_target": "eval_target"}, "has 400 lines but .* has 30"),
        ({"eval_target": None}, "Give both --eval_source and --eval_target"),
        ({"bert_config_file": "tiny"}, "needs an encoder-decoder"),
        ({"do_predict": True}, "--do_predict needs --predict_file"),
        ({"train_batch_size": 4, "train_batch_tokens": 9}, "not both"),
        ({"num_train_epochs": 0}, "nothing to train"),
        ({"train_source": "blank", "train_target": "blank"}, "blank has no text"),
    ],
)
def test_a_mistake_stops_the_run_before_any_work(flags, tmp_path, changes, message):
    files = flags | {"blank": write(tmp_path / "blank", [""])}
    given = flags | {name: files.get(value, value) for name, value in changes.items()}
    given = {name: value for name, value in given.items() if value is not None}
    with pytest.raises(SystemExit, match=message):
        run_bert("run_translation", "--do_train", output_dir=tmp_path, **given)
    assert not (tmp_path / "cache").exists()


def test_encoders_and_translators_are_not_mistaken_for_each_other(trained, small_model, tmp_path):
    with pytest.raises(SystemExit, match="translation model can't be exported"):
        run_bert("export_model", init_checkpoint=trained[0], output_dir=tmp_path)
    with pytest.raises(UserError, match="no trained translation head"):
        bert.Translator.load(small_model)
    with pytest.raises(UserError, match="not a translation model"):
        bert.BertModel.from_pretrained(trained[0])


def test_a_learnt_vocabulary_writes_text_back_as_it_was():
    lines = ["他说，好！ 5 m² café…"] * 3000 + ["7"]
    made = [train_tokenizer(lines, 40, vocab_type="sentencepiece", for_writing=True) for _ in "ab"]
    texts = ["他说，好！ 5 m² café…", "cafe\u0301\t7\xa0m²"]
    assert [made[0].decode(ids) for ids in made[0].encode(texts)] == [texts[0], "café 7 m²"]
    assert made[0].files() == made[1].files()
