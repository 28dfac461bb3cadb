"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.plain

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    """The page without its code blocks, in which a `#` starts a comment and not a heading."""
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub names them. A heading that is repeated gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    repeats = {f"{name}-{n}" for name in names for n in range(1, names.count(name))}
    return {*names, *repeats}


def broken_links(page):
    text = re.sub(r"`[^`]*`", "code", prose(page))
    broken = []
    for link in re.findall(r"\]\(([^)]*)\)", text):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text(
        "# Someone else's `run`\n## Twice\n## Twice\n```bash\n# comment\n```\n"
    )
    good = ["other.md", "other.md#someone-elses-run", "other.md#twice-1", "#top", "https://a.test"]
    bad = ["gone.md", "other.md#comment", "other.md#twice-2", "other.md#top", "#twice"]
    links = "\n".join(f"[`text`]({link})" for link in good + bad)
    (tmp_path / "page.md").write_text(f"# Top\n{links}\n![picture](gone.png) `calls[0](x)`\n")
    assert broken_links(tmp_path / "page.md") == [*bad, "gone.png"]
