"use strict";
// Whatever comes from the user or the model goes into text nodes, and never into markup.

const byId = id => document.getElementById(id);
const MOST_BARS = 20;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  children.forEach(child => node.append(child));
  return node;
}

const note = text => element("p", { className: "note" }, text);
const lines = text => text.split("\n").filter(line => line.trim());

// Scores that are not probabilities or cosines are drawn between the lowest and the highest.
function bars(rows) {
  const scores = rows.map(row => row.score);
  const low = Math.min(...scores) < -1 ? Math.min(...scores) : 0, high = Math.max(1, ...scores);
  const drawn = rows.slice(0, MOST_BARS).map(({ label, score, chosen }) => {
    const bar = element("i");
    bar.style.setProperty("--share", `${100 * Math.max(score - low, 0) / (high - low)}%`);
    const name = element("span", { dir: "auto", className: chosen ? "chosen" : "" }, label);
    return element("div", { className: "bar" }, name, element("data", {}, score.toFixed(3)), bar);
  });
  if (rows.length > MOST_BARS) drawn.push(note(`and ${rows.length - MOST_BARS} more`));
  return element("div", { className: "bars" }, ...drawn);
}

const hues = new Map();  // a tag keeps its colour from one text to the next

// The server counts code points, where a string's own indices count an emoji twice.
function marked(text, spans) {
  const letters = Array.from(text), slice = (start, end) => letters.slice(start, end).join("");
  const paragraph = element("p", { className: "text", dir: "auto" });
  let done = 0;
  for (const { start, end, type, score, word } of spans) {
    if (!hues.has(type)) hues.set(type, 250 + 137.5 * hues.size);
    const mark = element("mark", { title: score?.toFixed(3) ?? "" }, word ?? slice(start, end));
    mark.style.setProperty("--hue", hues.get(type) % 360);
    if (type) mark.dataset.tag = type;
    paragraph.append(slice(done, start), mark);
    done = end;
  }
  paragraph.append(slice(done));
  return paragraph;
}

function tagged({ text, entities, tags, offsets }) {
  if (entities.length) return [marked(text, entities)];
  // Tags such as parts of speech mark no entities, so each word shows its own.
  const words = offsets.map(([start, end], index) => ({ start, end, type: tags[index] }));
  const spans = words.filter(word => word.type !== "O");
  return [marked(text, spans), ...(spans.length ? [] : [note("No entities.")])];
}

// By the model's type: the form's words, the request for its two texts, and the answer's nodes.
const predict = (first, second) => ["predict", { inputs: second ? [first, second] : first }];
const VIEWS = {
  embedding: {
    words: ["An embedder", "Compare", "Text", "Texts to compare it with, one on each line"],
    request: (first, second) =>
      ["similarity", { inputs: { source_sentence: first, sentences: lines(second) } }],
    show: (scores, { inputs }) => [
      bars(scores.map((score, n) => ({ label: inputs.sentences[n], score }))
        .sort((a, b) => b.score - a.score)),
      note("The cosine between the vectors."),
    ],
  },
  reranker: {
    words: ["A reranker", "Rank", "Query", "Passages, one on each line"],
    request: (query, second) => ["rerank", { query, texts: lines(second) }],
    show: (hits, { texts }) => [bars(hits.map(hit => ({ ...hit, label: texts[hit.index] })))],
  },
  classifier: {
    words: ["A classifier", "Classify", "Text"],
    show: labels => [bars(labels.map((label, index) => ({ chosen: !index, ...label })))],
  },
  tagger: { words: ["A tagger", "Tag", "Text"], show: tagged },
  question_answerer: {
    words: ["A question answerer", "Answer", "Question", "Context"],
    show: found => [
      found.answer ? marked(found.text_pair, [found]) : note("The context has no answer."),
      bars(found.candidates.map(({ answer, score }) => ({ label: answer || "(none)", score }))),
    ],
  },
  mask_filler: {
    words: ["A mask filler", "Fill", "Text, with [MASK] for each word to guess"],
    show: ({ text, masks }) => [
      marked(text, masks.map(mask => ({ ...mask, ...mask.candidates[0] }))),
      ...masks.flatMap((mask, index) => [
        note(`Mask ${index + 1}`),
        bars(mask.candidates.map(({ word, score }) => ({ label: word, score }))),
      ]),
    ],
  },
  translator: {
    words: ["A translator", "Translate", "Text"],
    show: ({ translation }) => [marked(translation, [])],
  },
  other: {
    words: ["A model", "Run", "Text"],
    show: record => [element("pre", {}, JSON.stringify(record, null, 2))],
  },
};

// Paths are relative, so that the page also works under a proxy's prefix.
async function call(path, body) {
  const key = byId("key").value.trim();
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
  });
  byId("unlock").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key && "That is not this server's key.");
  const answer = await response.json().catch(() => ({ error: `Status ${response.status}.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const reportingErrors = action => async event => {
  event?.preventDefault();
  let message = "";
  byId("run").disabled = true;
  await action().catch(error => message = error.message);
  byId("run").disabled = false;
  Object.assign(byId("error"), { textContent: message, hidden: !message });
};

async function ask(view) {
  const texts = ["first", "second"].map(id => byId(id).value.toWellFormed());
  const [path, body] = (view.request ?? predict)(...texts), start = performance.now();
  byId("result").hidden = byId("exchange").hidden = true;
  const answer = await call(path, body);
  byId("time").textContent = `${Math.round(performance.now() - start)} ms`;
  byId("result").replaceChildren(...view.show(answer, body));
  byId("request").textContent = `POST /${path}\n${JSON.stringify(body)}`;
  byId("response").textContent = JSON.stringify(answer);
  byId("result").hidden = byId("exchange").hidden = false;
}

async function setUp() {
  const info = await call("info"), view = VIEWS[Object.keys(info.model_type)[0]];
  const [kind, verb, first, own] = view.words;
  const paired = { true: "Second text", null: "Second text, if the model takes pairs" };
  const second = own ?? paired[info.takes_pairs];
  document.title = byId("name").textContent = info.model_id;
  byId("about").textContent =
    `${kind} in ${info.model_dtype}, which reads ${info.max_input_length} tokens at a time.`;
  byId("run").textContent = verb;
  byId("first").previousSibling.textContent = first;
  byId("second").previousSibling.textContent = second;
  byId("second").parentNode.hidden = !second;
  byId("second").required = Boolean(own || info.takes_pairs);
  byId("ask").onsubmit = reportingErrors(() => ask(view));
  byId("ask").hidden = false;
  byId("first").focus();
}

byId("ask").onkeydown = event => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("run").click();
};
byId("unlock").onsubmit = reportingErrors(setUp);
reportingErrors(setUp)();
