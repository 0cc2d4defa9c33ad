"""The page at `/`, used in headless Chromium at a phone's width."""

import json

import pytest
from browser import open_tab
from servers import serving

import bert

pytestmark = pytest.mark.interop

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script> &amp;'
TEXT = f"😀𝒜 Ann  lives\nin Oslo 😀 {MARKUP} 我住在北京 {'W' * 200} and Bob in Rome"
IDLE = """new Promise(function check(done) {
  document.querySelector("#run").disabled ? setTimeout(check, 5, done) : done();
})"""


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_tab(tmp_path_factory.mktemp("chromium")) as tab:
        size = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        tab.call("Emulation.setDeviceMetricsOverride", **size)
        yield tab


def all_of(tab, query, what="textContent"):
    return tab.value(f"[...document.querySelectorAll('{query}')].map(each => each.{what})")


def submit(tab, form, **fields):
    tab.value(IDLE)
    for name, text in fields.items():
        assert all_of(tab, f"#{name}", "checkVisibility()") == [True]
        tab.value(f"document.getElementById('{name}').value = {json.dumps(text)}")
    all_of(tab, f"#{form} button", "click()")
    tab.value(IDLE)


def ask(tab, client, **fields):
    """Also checks what holds on every page."""
    tab.open(client.url)
    submit(tab, "ask", **fields)
    assert all_of(tab, "#error, #result", "checkVisibility()") == [False, True]
    assert all_of(tab, "img, script", "localName") == ["script"]
    assert tab.value("document.title") == client.call("/info").body["model_id"]
    assert all_of(tab, "html", "scrollWidth") == [390]
    urls = [each["request"]["url"] for each in tab.seen("Network.requestWillBeSent")]
    assert len(urls) >= 3 and all(url.startswith((f"{client.url}/", "data:")) for url in urls)
    assert not tab.seen("Runtime.exceptionThrown") and not tab.seen("Log.entryAdded")


def test_entities_are_marked_in_the_text(tab, models):
    entities = bert.Tagger.load(models / "entities").predict(TEXT).entities
    with serving(init_checkpoint=models / "entities") as client:
        ask(tab, client, first=TEXT)
    assert len(entities) > 3 and all_of(tab, "mark") == [each.text for each in entities]
    assert all_of(tab, "mark", "dataset.tag") == [each.type for each in entities]
    assert all_of(tab, ".text") == [TEXT]


def test_the_answer_is_marked_in_its_context(tab, models):
    with serving(init_checkpoint=models / "squad") as client:
        ask(tab, client, first="who", second=TEXT)
        found = client.post("/predict", inputs=["who", TEXT])
    assert found["start"] > 2 and all_of(tab, "mark") == [found["answer"]]
    assert all_of(tab, ".text") == [TEXT]


def test_masks_are_filled_and_a_mistake_is_shown(tab, models):
    text = f"😀 [MASK] {MARKUP} [MASK]."
    with serving(init_checkpoint=models / "pretrained") as client:
        ask(tab, client, first=text)
        words = client.post("/predict", inputs=text)["words"]
        assert all_of(tab, ".text") == [text.replace("[MASK]", "{}").format(*words)]
        submit(tab, "ask", first="half an emoji: \ud83d")
    assert "has no [MASK]" in all_of(tab, "#error")[0]
    assert all_of(tab, "#error, #result", "checkVisibility()") == [True, False]


@pytest.mark.parametrize("name", ["encoder", "ranker"])
def test_texts_are_put_in_order(tab, models, name):
    texts = [MARKUP, "a good film", "W" * 200]
    with serving(init_checkpoint=models / name) as client:
        ask(tab, client, first="a film", second="\n\n".join(texts))
        if name == "ranker":
            scores = [
                e["score"]
                for (e,) in client.post("/predict", inputs=[["a film", t] for t in texts])
            ]
        else:
            scores = client.post("/", inputs={"source_sentence": "a film", "sentences": texts})
    best = sorted(zip(scores, texts, strict=True), reverse=True)
    assert all_of(tab, ".bar") == [f"{text}{score:.3f}" for score, text in best]


def test_a_translation_is_shown(tab, translation_model):
    with serving(init_checkpoint=translation_model) as client:
        ask(tab, client, first="a film")
        assert all_of(tab, ".text") == [client.post("/predict", inputs="a film")["translation"]]


def test_a_classifier_behind_a_key(tab, models, monkeypatch):
    monkeypatch.setenv("BERT_API_KEY", "sesame")
    with serving(init_checkpoint=models / "reviews") as client:
        tab.open(client.url)
        submit(tab, "unlock", key="wrong")
        assert all_of(tab, "#error") == ["That is not this server's key."]
        submit(tab, "unlock", key="sesame")
        submit(tab, "ask", first=TEXT)
    assert all_of(tab, ".chosen") == [bert.Classifier.load(models / "reviews").predict(TEXT).label]
    assert all_of(tab, "#unlock, #second", "checkVisibility()") == [False, False]

    # Even a script that got in would not run, and the colours follow the system.
    tab.value("document.body.appendChild(document.createElement('script')).text = 'ran = 1'")
    assert tab.value("typeof ran") == "undefined"
    for scheme, colour in ("dark", "rgb(17, 20, 24)"), ("light", "rgb(245, 246, 248)"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        tab.call("Emulation.setEmulatedMedia", features=features)
        assert tab.value("getComputedStyle(document.body).backgroundColor") == colour
