"""Reports in headless Chromium. They run no script, so a page around them takes the measures."""

import json
import re
import subprocess
import urllib.parse

import pytest
from browser import chromium
from report_pages import CHINESE, MARKUP, page_of

pytestmark = pytest.mark.interop

PHONE = 390
PAGES = {
    "plain": lambda: page_of("text", ["a", "b"]),
    "markup": lambda: page_of(MARKUP, [f"{MARKUP}a", f"{MARKUP}b"]),
    "chinese": lambda: page_of("外卖很好吃" * 200, CHINESE),
    "unbroken": lambda: page_of("W" * 5000, [f"{n}{'W' * 500}" for n in range(3)]),
    "many": lambda: page_of("text", [f"{n}_balance_not_updated_after_deposit" for n in range(77)]),
    "tampered": lambda: page_of("text", ["a", "b"]) + b"<script>document.title = 'ran'</script>",
}
MEASURE = """<pre></pre><script>onload = () => {
  const results = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    const drawn = query => all(query).filter(each => each.checkVisibility());
    const folded = drawn(".more").length;
    all("details").forEach(each => each.open = true);
    results[frame.name] = {
      title: page.title,
      folded,
      unfolded: drawn(".more").length,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      clipped: all("section, .scores p, .scroll:has(.values)")
        .filter(each => each.scrollWidth > each.clientWidth).length,
      elements: all("*").map(each => each.localName),
      background: getComputedStyle(page.body).backgroundColor.match(/\\d+/g).map(Number),
      smallest: Math.min(...all("td, th, dd").map(e => parseFloat(getComputedStyle(e).fontSize))),
    };
  }
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify(results));
}</script>"""


def measure(folder, names, *flags):
    for name in names:
        (folder / f"{name}.html").write_bytes(PAGES[name]())
    frames = (f"<iframe name={n} src={n}.html width={PHONE} height=800></iframe>" for n in names)
    (folder / "index.html").write_text("".join(frames) + MEASURE)
    flags += "--allow-file-access-from-files", "--dump-dom", (folder / "index.html").as_uri()
    command = chromium(folder, *flags)
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(urllib.parse.unquote(re.search("<pre>(.*?)</pre>", page)[1]))


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    return measure(tmp_path_factory.mktemp("pages"), PAGES)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_a_phone(pages, name):
    assert (pages[name]["overflow"], pages[name]["clipped"]) == (0, 0)
    assert pages[name]["smallest"] >= 11


def test_text_makes_no_element(pages):
    assert pages["markup"]["elements"] == pages["plain"]["elements"]
    assert pages["markup"]["title"] == MARKUP


def test_even_a_script_that_got_in_would_not_run(pages):
    assert "script" in pages["tampered"]["elements"] and pages["tampered"]["title"] == "text"


def test_long_lists_unfold_without_a_script(pages):
    assert pages["many"]["folded"] == 0 and pages["many"]["unfolded"] > 77


def test_the_colours_follow_the_system(pages, tmp_path):
    dark = measure(tmp_path, ["plain"], "--blink-settings=preferredColorScheme=0")
    assert max(dark["plain"]["background"]) < 50 and min(pages["plain"]["background"]) > 200
