"""The page in real Chromium, against real samplers. `make test-page` runs these tests."""

import json
import os
import re
import subprocess
import sys

import pytest

from guiderail import JsonSchema
from harness.models import save_thinker
from harness.services import start_sampler, wait_until
from tests.clients.relay import Relay
from tests.programs import require_program

pytestmark = pytest.mark.clients

TOKEN = "a-token-for-tests"
CODE = {"type": "string", "pattern": "^[0-9]{3}$"}
RECORD = {"type": "object", "properties": {"code": CODE}, "required": ["code"]}
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": RECORD}}
MARKUP = "<img src=x onerror=document.title=1><b>bold</b>&amp;"
AWKWARD = 'It\'s "quoted" \'\'\' """ $HOME `id` $(id) !! \\n \\ é😀\u2028\t%s {x}\nEND\n\\'


class Page:
    """The page as its user works it. All else goes to Playwright's own page."""

    def __init__(self, page):
        from playwright.sync_api import expect

        self._page, self.expect = page, lambda selector: expect(page.locator(selector))

    def __getattr__(self, name):
        return getattr(self._page, name)

    def open(self, sampler):
        self.goto(sampler.http_url.removesuffix("v1"))
        return self

    def start(self, kind, source, prompt="Which code?", max_tokens=40):
        self.fill("#prompt", prompt)
        self.select_option("#kind", kind)
        self.fill("#source", source if isinstance(source, str) else json.dumps(source))
        self.fill("#max-tokens", str(max_tokens))
        self.click("#run")

    def run(self, *request, **settings):
        self.start(*request, **settings)
        self.wait()

    def wait(self):
        self.expect("#stop").to_be_disabled()

    def text(self, selector):
        return "".join(self.locator(selector).all_text_contents())

    def sign_in(self, token):
        self.fill("#token", token)
        self.press("#token", "Enter")


@pytest.fixture
def blank(browser):
    """A tab in which no script may throw, break the security policy, or ask another host for anything."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        yield Page(page)
        assert not faults
        assert all(url.startswith(page.url) and TOKEN not in url for url in urls)


@pytest.fixture
def page(blank, tiny_sampler):
    return blank.open(tiny_sampler)


@pytest.fixture(scope="module")
def guarded(shared_indexer, tiny_model):
    flags = [f"--indexer={shared_indexer.address}", "--drain-seconds=0"]
    with start_sampler(*flags, model=tiny_model, environment={"GUIDERAIL_TOKEN": TOKEN}) as sampler:
        yield sampler


@pytest.mark.parametrize(
    ("kind", "source", "pattern"),
    [
        ("regex", "é😀𝔊 [0-9]{3}", "é😀𝔊 [0-9]{3}"),
        ("choice", "red wine\n\n  tea \n", "red wine|  tea "),
        ("json", {"enum": ["a", 1]}, r'\s*("a"|1)\s*'),
        ("grammar", 'start: "(" DIGIT ")"\nDIGIT: /[0-9]/', r"\([0-9]\)"),
        ("grammar", 'root ::= "[" [a-c] "]"', r"\[[a-c]\]"),
        ("structural_tag", {"type": "const_string", "value": "<v>yes</v>"}, "<v>yes</v>"),
    ],
)
def test_each_kind_of_constraint_is_followed(page, kind, source, pattern):
    page.run(kind, source)
    assert re.fullmatch(pattern, page.text("#guided .text"))
    assert page.text("#guided .status").startswith("Finished")


def test_a_call_is_shown_as_written_and_as_read(page):
    page.select_option("#kind", "tools")
    page.check("#must-call")
    page.run("tools", [TOOL], max_tokens=1000)
    calls = [text for text in page.locator("#guided li").all_text_contents() if text.startswith("Call")]
    assert calls and all(
        re.fullmatch(r'Call look_up\(\s*{\s*"code"\s*:\s*"\d{3}"\s*}\)', each) for each in calls
    )
    assert "look_up" in page.text("#guided .text .forced")
    assert re.fullmatch(r"(\d{3})+", page.text("#guided .text .overruled"))


def test_the_replies_and_the_marks_are_the_servers(page, tiny_client):
    page.run("json", RECORD)
    chat = [{"role": "user", "content": "Which code?"}]
    result = tiny_client.generate(chat, JsonSchema(RECORD), temperature=0)
    assert page.text("#guided .text") == result.text
    assert page.locator("#guided .text .forced").count() == result.forced_tokens > 0
    [place] = result.overruled
    assert page.text("#guided .text .overruled") == place.text
    assert "Overruled in code. The model wanted" in page.text("#guided .findings")

    page.run("regex", "[0-9]", max_tokens=8)  # a regex adds nothing to the prompt
    assert page.text("#unguided .text") == tiny_client.generate(chat, temperature=0, max_tokens=8).text


def test_the_pointer_and_the_keyboard_show_what_the_model_preferred(page):
    page.run("json", RECORD)
    page.locator("#guided .text .overruled").first.hover()
    page.expect("#tooltip").to_contain_text(re.compile(r"Overruled in code.*← written.*%"))
    page.mouse.move(0, 0)
    page.expect("#tooltip").to_be_hidden()

    page.focus("#max-tokens")
    page.keyboard.press("Tab")
    page.expect("#guided .token:first-child").to_be_focused()
    page.keyboard.press("ArrowDown")
    page.expect("#guided .forced:focus").to_have_accessible_description(re.compile("^Forced.*← written"))
    page.keyboard.press("Escape")
    page.expect("#tooltip").to_be_hidden()
    page.keyboard.press("End")
    page.expect("#guided .token:last-child").to_be_focused()
    page.keyboard.press("Tab")
    page.expect("#unguided .text").to_be_focused()

    # Colour is not all that tells the marks apart.
    page.expect(".legend .forced").to_have_css("border-bottom-style", "dotted")
    page.expect(".legend .overruled").to_have_css("text-decoration-style", "wavy")


# In each source, « and » are around what is to be marked.
@pytest.mark.parametrize(
    ("kind", "marked"),
    [
        ("regex", "😀😀«(»a"),
        ("regex", "😀[«😀»-a]"),
        ("grammar", 'start: "😀" a\na: "😀😀" «)»'),
        ("grammar", 'root ::= "😀"\nother ::= "😀" «m»issing'),
        ("json", '{"title": "😀",\n "properties": {"a/~😀": {"type": "string", «"pattern": "a("»}}}'),
        ("json", '{"anyOf": [{"type": "null"},\n {«"typ\\u0065": "strin"»}]}'),
        ("json", '{"title": "😀",\n "type": "string",«}»'),
        ("json", '{"pattern": "😀«\\»d"}'),
        ("json", '{"type": "string"«»'),
        ("json", " «[»1]"),
        ("structural_tag", '{"type": "plus", "content": {"type": "regex", «"pattern": "a("»}}'),
        ("tools", '[{"type": "function", "function": {"name": "f", "parameters": {«"required": 1»}}}]'),
        ("tools", '[{"name": "f"}, {"name": "g", "parameters": {«"required": 1»}}]'),
        ("tools", '[{"type": "function", "function": {«"name": 3»}}]'),
        ("tools", "«[»]"),
    ],
)
def test_a_refusal_marks_its_place(page, kind, marked):
    before, place, after = re.split("[«»]", marked)
    page.run(kind, before + place + after)
    assert page.text("#refusal mark") == (place or " ")
    assert page.text("#refusal .line-number") == f"Line {before.count(chr(10)) + 1}"
    assert page.text(".text") == ""
    page.click("#refusal button")
    page.keyboard.type("§")
    assert page.input_value("#source") == f"{before}§{after}"
    page.expect("#refusal").to_be_hidden()


def test_a_fault_with_no_place_is_told_and_has_no_mark(page):
    page.run("choice", " \n")
    assert "it is empty" in page.text("#refusal") and not page.locator("#refusal mark").count()
    page.run("regex", "[0-9]{30}", max_tokens=2)
    assert re.match("Failed: .*max_tokens", page.text("#guided .status"))
    page.expect("#refusal").to_be_hidden()


def test_a_reply_that_is_cut_off_says_so(page):
    page.run("regex", r"[a-z ]+\.", max_tokens=3)
    for pane in ("#guided", "#unguided"):
        assert re.match("Cut off.*unfinished.*Max tokens", page.text(f"{pane} .status"))


def test_text_is_never_read_as_markup(page):
    page.run("json", {"properties": {MARKUP: CODE}, "required": [MARKUP], "type": "object"}, MARKUP, 200)
    assert [*json.loads(page.text("#guided .text"))] == [MARKUP]
    page.locator("#guided .text .overruled").first.hover()
    assert MARKUP in page.text("#tooltip") and MARKUP in page.text("#guided .findings")
    assert MARKUP in page.text("#snippet")
    assert not page.locator("main img, b").count()
    page.run("regex", MARKUP + "(")
    assert MARKUP in page.text("#refusal")
    assert not page.locator("main img, b").count() and page.title() == "guiderail"


def start_long_replies(page):
    page.fill("#temperature", "1")
    page.start("regex", "[a-z ]{6000,}", max_tokens=8000)
    for pane in ("#guided", "#unguided"):
        page.expect(f"{pane} .text").not_to_be_empty()
        page.expect(pane).to_have_attribute("aria-busy", "true")


def cancelled(sampler):
    return [line["route"] for line in sampler.events("request") if line["status"] == 499]


def test_stop_cancels_both_requests(page, tiny_sampler):
    earlier = len(cancelled(tiny_sampler))
    start_long_replies(page)
    page.click("#stop")
    page.wait()
    assert page.locator(".status").all_text_contents() == ["Stopped. This reply is unfinished."] * 2
    wait_until(
        lambda: sorted(cancelled(tiny_sampler)[earlier:]) == ["/v1/chat/completions", "/v1/completions"]
    )


def test_a_new_run_replaces_one_that_is_under_way(page, tiny_sampler):
    earlier = len(cancelled(tiny_sampler))
    start_long_replies(page)
    page.run("regex", "[0-9]{3}", max_tokens=4)
    assert re.fullmatch("[0-9]{3}", page.text("#guided .text"))
    assert "Stopped" not in page.text(".status")
    wait_until(lambda: len(cancelled(tiny_sampler)) == earlier + 2)


def test_a_change_of_kind_loses_no_text(page):
    schema = page.input_value("#source")
    page.select_option("#kind", "regex")
    page.fill("#source", "a+")
    page.select_option("#kind", "json")
    assert page.input_value("#source") == schema
    page.select_option("#kind", "regex")
    assert page.input_value("#source") == "a+"


def run_snippet(page, sampler, language, **variables):
    """Copy a snippet and run it. Return the body that the server got, and what was printed."""
    page.select_option("#language", language)
    page.click("#copy")
    page.expect("#copy").to_have_text("Copied")
    snippet = page.evaluate("navigator.clipboard.readText()")
    assert TOKEN not in snippet
    if language == "curl":
        require_program("curl")
    with Relay(sampler.ports["http_port"]) as relay:
        snippet = snippet.replace(sampler.http_url, f"http://127.0.0.1:{relay.port}/v1")
        command = [sys.executable, "-"] if language == "python" else ["sh"]
        ran = subprocess.run(
            command, input=snippet, env=os.environ | variables, capture_output=True, text=True
        )
    assert ran.returncode == 0, ran.stderr
    [request] = relay.requests()
    return request["body"], ran.stdout


# JSON.parse would move the key "1" and round the number.
EXACT = (
    '{"type": "object", "description": "\\/ \\ud83d\\ude00 \\u0001", "required": ["b", "1"], '
    '"additionalProperties": false, "properties": {"b": {"const": 12345678901234567891}, '
    '"1": {"enum": [true, null, 1.5e0]}, "__proto__": false}}'
)


@pytest.mark.parametrize(
    ("kind", "source", "prompt", "constraint"),
    [
        ("choice", AWKWARD, AWKWARD, AWKWARD.split("\n")),
        ("regex", r"\d'\$HOME\\", 'ends in a "quote"', r"\d'\$HOME\\"),
        ("regex", r"\d\.\d", "two\nlines, and a \\n", r"\d\.\d"),
        ("grammar", 'root ::= "\\"" a "\\n"\na ::= [0-9]', "a \nb", 'root ::= "\\"" a "\\n"\na ::= [0-9]'),
        ("grammar", 'root ::= a\na ::= "\\t"', "'a'\n\"b\" 'c'", 'root ::= a\na ::= "\\t"'),
        ("json", EXACT, "Hi", json.loads(EXACT)),
    ],
    ids=["awkward", "backslash", "raw", "lines", "triple", "exact"],
)
def test_both_snippets_send_what_was_typed(page, tiny_sampler, kind, source, prompt, constraint):
    page.uncheck("#search")
    page.run(kind, source, prompt, max_tokens=200)
    expected = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 200}
    expected |= {"structured_outputs": {kind: constraint}, "search": False}
    printed = {}
    for language in ("python", "curl"):
        body, printed[language] = run_snippet(page, tiny_sampler, language)
        body.pop("model", None)
        assert body == expected
        assert json.dumps(body["structured_outputs"][kind]) == json.dumps(constraint)  # in the same order
    assert printed["python"] == page.text("#guided .text") + "\n"
    assert json.loads(printed["curl"])["choices"][0]["message"]["content"] == page.text("#guided .text")


def test_a_quote_is_taken_from_the_prompt(page):
    page.run("json", {"type": "string", "x-quote": True, "minLength": 1}, "pack my box")
    assert json.loads(page.text("#guided .text")) in "pack my box"


def test_the_token_is_asked_for_and_kept_nowhere(blank, guarded):
    page = blank.open(guarded)
    page.expect("#token").to_be_focused()
    page.run("regex", "[0-9]{3}")
    assert "token is missing" in page.text("#guided .status")
    for wrong in ("another-token", "😀"):
        with page.expect_response("**/v1/models"):
            page.sign_in(wrong)
        page.expect("#token-note").to_contain_text("not this server's token")
    page.sign_in(f" {TOKEN} ")
    page.expect("#sign-in").to_be_hidden()

    page.select_option("#kind", "tools")
    page.check("#must-call")
    page.run("tools", [TOOL], max_tokens=1000)
    assert page.text("#guided .status").startswith("Finished")
    for language in ("python", "curl"):
        body, printed = run_snippet(page, guarded, language, GUIDERAIL_TOKEN=TOKEN)
        assert (body["tools"], body["tool_choice"]) == ([TOOL], "required") and "look_up" in printed
    assert TOKEN not in page.content() + page.input_value("#token")
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0
    page.reload()
    page.expect("#sign-in").to_be_visible()


def test_the_page_waits_for_a_model_shows_its_thought_and_notices_its_end(blank, shared_indexer, tmp_path):
    model = save_thinker(tmp_path)
    with start_sampler(f"--indexer={shared_indexer.address}", model=model, wait=False) as sampler:
        page = blank.open(sampler)
        page.expect("#model").to_have_text(model)
        page.run("regex", "[0-9]{3}", max_tokens=10)  # when it is greedy, it never ends its thought
        assert re.fullmatch("a+", page.text("#guided .thought")) and not page.text("#guided .text")
        assert page.text("#guided .status").startswith("Cut off")
        page.fill("#temperature", "1")
        page.run("regex", "[0-9]{3}", max_tokens=200)
        assert re.fullmatch("[0-9]{3}", page.text("#guided .text .overruled"))

        page.start("regex", "[a-z ]{6000,}", max_tokens=8000)
        page.expect("#guided .text").not_to_be_empty()
        sampler.kill()
        page.wait()
        assert page.text("#guided .status") == "Failed: the connection broke before the reply was finished"
        page.expect("#model").to_have_text("Waiting: the server cannot be reached")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_narrow_window_needs_no_sideways_scrolling(page, scheme):
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme=scheme)
    page.run("regex", "x{120}[0-9]", "y" * 200, max_tokens=200)
    page.locator("#guided .token").last.focus()
    tooltip = page.locator("#tooltip").bounding_box()
    assert 0 <= tooltip["x"] <= 320 - tooltip["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) == (scheme == "dark")


def test_the_default_model_gets_every_example_right(blank, granite_sampler):
    page, replies = blank.open(granite_sampler), {}
    for button in page.locator("#examples button").all():
        button.click()
        page.wait()
        assert page.text("#guided .status").startswith("Finished")
        replies[button.text_content()] = page.text("#guided .text")
    assert json.loads(replies.pop("A record")) == {
        "name": "Ana Silva",
        "city": "Lisbon",
        "phone": "351215550142",
    }
    assert '"get_weather", "arguments": {"city": "Oslo", "unit": "celsius"}' in replies.pop("A tool call")
    assert replies == {
        "A sentence by regex": "The wall fell on November 9, 1989.",
        "A label": "Portuguese",
        "SQL in Lark": "SELECT name FROM staff WHERE salary > 50000;",
        "A list in GBNF": "1. Jupiter\n2. Saturn\n3. Uranus",
        "A tagged answer": "<answer>144</answer>",
    }
