"""`plan --html` in a real Chromium."""

import shutil

import pytest
import torch
from playwright.sync_api import sync_playwright
from program import convert, report, sample


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        yield driver.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


def shown(browser, path):
    page, requests = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()], "the page is not self-contained"
    return page


def total_in(page, table):
    return sum(page.locator(f"#{table} td[data-bytes]").evaluate_all("all => all.map(td => +td.dataset.bytes)"))


def test_it_stays_readable_at_1024_shards_and_agrees_with_the_json(browser, tmp_path):
    source = sample(tmp_path / "in", "12M", "xla-fsdp", 1024, "--layers", 2)
    words = "--shards", 768, "--ranks", 256, "--transport", "mpi", "--html", tmp_path / "plan.html"
    plan = report("plan", source, *words)
    page = shown(browser, tmp_path / "plan.html")
    assert (tmp_path / "plan.html").stat().st_size < 500_000
    assert total_in(page, "traffic") == plan["bytes"]["sent"] > 0
    assert total_in(page, "feeding") == pytest.approx(plan["bytes"]["read"], rel=0.01)  # Less the counters.
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    for table in ("feeding", "traffic"):
        assert page.locator(f"#{table}").bounding_box()["width"] < 1150
        assert page.locator(f"#{table} td").last.bounding_box()["width"] >= 16
    assert page.locator(".bars > div").first.bounding_box()["width"] >= 4


def test_each_cell_is_what_one_shard_gives_another(browser, tmp_path):
    torch.save({"w": torch.ones(12, 100)}, tmp_path / "in.pt")
    source = convert(tmp_path / "in.pt", tmp_path / "in", "--to", "dcp", "--shards", 3)
    report("plan", source, "--shards", 2, "--html", tmp_path / "plan.html")
    rows = shown(browser, tmp_path / "plan.html").locator("#feeding tbody tr")
    cells = rows.evaluate_all("all => all.map(tr => [...tr.cells].map(c => c.innerText || +(c.dataset.bytes ?? 0)))")
    assert cells == [["__0_0.distcp", 1600, 0], ["__1_0.distcp", 800, 800], ["__2_0.distcp", 0, 1600]]


def test_names_stay_text(browser, tmp_path):
    name = """"'><img src=x onerror=alert(1)><script>document.title='run'<script>&amp;{0}"""
    torch.save({name: torch.ones(9, 9)}, source := tmp_path / f"{name}.pt")
    report("plan", source, "--html", tmp_path / "plan.html")
    page = shown(browser, tmp_path / "plan.html")
    assert page.locator("img, script").count() == 0 and page.title() == f"Plan for {source}"
    assert page.locator("#tensors td").first.text_content() == name
    assert page.locator("#feeding td[title]").get_attribute("title").startswith(f"{name}.pt to ")
