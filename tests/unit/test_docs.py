import re
from pathlib import Path

from apps.console.manual import chapters
from apps.findings.kinds import Kind
from apps.findings.models import Finding

ROOT = Path(__file__).parents[2]


def test_every_kind_of_finding_links_to_a_runbook_entry_that_gives_its_severity():
    runbook = chapters()["runbook.md"].html
    for kind in Kind:
        page, _, anchor = Finding(kind=kind).runbook_url.partition("#")
        assert page == "/manual/runbook.md"
        assert f'<h2 id="{anchor}">{kind}</h2>\n<p>{kind.severity.label}. ' in runbook


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", path.read_text()):
            file = path.parent / target if target else path
            if not file.exists() or (
                anchor and file.parent.name == "docs" and anchor not in chapters()[file.name].anchors
            ):
                broken.append(f"{path.name}: {target}#{anchor}")
    assert broken == []


def test_the_docs_name_every_setting():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    source = "".join(path.read_text() for path in (ROOT / "project").rglob("*.py"))
    settings = set(re.findall(r'"TRIMTAB_([A-Z_]+)"', source)) - {"SUPERVISED"}
    assert {name for name in settings if not re.search(rf"(`|TRIMTAB_){name}\b", docs)} == set()
