"""axe's verdict on the page that a browser shows."""

from axe_playwright_python.base import AXE_SCRIPT

# What another colour scheme or width can change.
OF_APPEARANCE = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]

_RUN = """async ([rules, exclude]) => {
  const options = { preload: false, resultTypes: ["violations"], ...(rules && { runOnly: rules }) };
  const { violations } = await axe.run({ exclude }, options);
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].failureSummary}`);
}"""


def serious_violations(page, rules=None, leaving_out=()):
    """The library's own `run` would send axe again for each look, and carry back every rule that passed."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE_SCRIPT)
    return page.evaluate(_RUN, [rules, list(leaving_out)])
