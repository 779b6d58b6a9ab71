"""What every page must pass."""

import re

from axe_playwright_python.base import AXE_SCRIPT

PHONE = {"width": 390, "height": 844}

# Code samples and the API's reference may speak of options and headers.
_PROSE = """() => {
  const main = document.querySelector("main").cloneNode(true);
  for (const code of main.querySelectorAll("pre, code, textarea")) code.remove();
  return main.textContent;
}"""
_FOR_PROGRAMS = re.compile(
    r"`|Bearer|Field required|Input should|String should|Value error|should match pattern|\^\[|\b[a-z]+=(true|false)\b"
    r"|\b(fold|group|time)_column\b|\b(test_file|skip_rows|header_rows|closes_at)\b"
)
_AXE = """async (options) => {
  // Contrast is slow to measure, and the same for all text in one style on one background. Two of each will do.
  const backdrop = (node) => {
    if (!node) return "";
    const { backgroundColor, opacity } = getComputedStyle(node);
    const own = backgroundColor === "rgba(0, 0, 0, 0)" && opacity === "1" ? "" : backgroundColor + opacity;
    return own + backdrop(node.parentElement);
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const texts = [...document.body.querySelectorAll("*")]
    .filter((node) => (hasText(node) || node.matches("input, select, textarea")) && node.checkVisibility());
  const alike = Map.groupBy(texts, (node) => {
    const { color, fontSize, fontWeight } = getComputedStyle(node);
    return [node.tagName, color, fontSize, fontWeight, backdrop(node)].join();
  });
  const samples = [...alike.values()].flatMap((nodes) => [nodes[0], nodes.at(-1)]);
  const find = async (where, rules) => (await axe.run(where, { resultTypes: ["violations"], ...rules })).violations;
  return [...(await find(document, options)), ...(await find(samples, { runOnly: ["color-contrast"] }))]
    .filter((found) => ["serious", "critical"].includes(found.impact))
    .flatMap((found) => found.nodes.slice(0, 3).map((node) => `${found.id}: ${node.html} ${node.failureSummary}`));
}"""
_RULES_NEVER_SERIOUS = "axe._audit.rules.filter((rule) => /minor|moderate/.test(rule.impact)).map((rule) => rule.id)"
_OFF_SCREEN_VERDICTS = """[...document.querySelectorAll(".verdict")]
  .filter((verdict) => verdict.getBoundingClientRect().right > innerWidth)
  .map((verdict) => verdict.closest("tr, p").innerText)"""


def unfold(page):
    """Opens what is folded, and waits for the images. Of the API's many alike entries, each group's first will do."""
    folds = page.locator("details:not(details[id] + *, #schemas details + *)")
    folds.evaluate_all("(folds) => folds.forEach((fold) => (fold.open = true))")
    # Checks skip what is still folded, but would take long to walk through it.
    page.locator("details:not([open]) > :not(summary)").evaluate_all("(parts) => parts.forEach((one) => one.remove())")
    page.evaluate("for (const image of document.images) image.loading = 'eager'")
    page.wait_for_function("() => [...document.images].every((image) => image.complete)")


def check_words(page):
    if page.locator("#schemas").count() == 0:
        text = page.evaluate(_PROSE)
        assert [text[max(found.start() - 60, 0) : found.end() + 60] for found in _FOR_PROGRAMS.finditer(text)] == []


def check_images(page):
    assert page.evaluate("[...document.images].filter((image) => !image.naturalWidth).map((i) => i.src)") == []


def check_on_a_phone(page):
    """Nothing makes the page scroll sideways, and every verdict is in sight."""
    size = page.viewport_size
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], page.url
    assert page.evaluate(_OFF_SCREEN_VERDICTS) == [], page.url
    page.set_viewport_size(size)


def check_with_axe(page):
    """No serious finding. Only colours differ in the dark, so only their contrast is checked again."""
    page.evaluate(AXE_SCRIPT)
    left_out = ["color-contrast", *page.evaluate(_RULES_NEVER_SERIOUS)]
    assert page.evaluate(_AXE, {"rules": {rule: {"enabled": False} for rule in left_out}}) == [], page.url
    # Drawing each chart again would only take time.
    page.evaluate("for (const source of document.querySelectorAll('picture source')) source.media = 'not all'")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(_AXE, {"runOnly": ["link-in-text-block"]}) == [], f"{page.url}, dark"
    page.emulate_media(color_scheme="light")
