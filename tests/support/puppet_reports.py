"""Bodies that real Puppet posted, and variations on them."""

import base64
import json
import re
import uuid
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "fixtures/puppet-reports"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
NODE = "web01.example.test"
SECRET = "hunter2"
ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)


def fixture(name):
    return (FOLDER / f"{name.removesuffix('.yaml')}.yaml").read_text()


def report(name="unchanged", **fields):
    """A new run like the fixture's, with these top-level fields."""
    body = fixture(name)
    for key, value in ({"transaction_uuid": uuid.uuid4()} | fields).items():
        body, found = re.subn(rf"(?m)^{key}:.*$", f"{key}: {value}", body)
        assert found == 1, key
    return body


def with_log(body, message, level="notice", source="Puppet"):
    entry = json.dumps({"level": level, "message": message, "source": source})
    return body.replace("\nlogs:\n", f"\nlogs:\n- {entry}\n", 1)


def with_diff(body):
    diff = f"\n--- /srv/demo/app.conf\t2026-01-01\n+++ /tmp/puppet-file\t2026-01-01\n@@ -1 +1 @@\n-old\n+pw={SECRET}\n"
    return with_log(body, diff, source="/Stage[main]/Main/File[/srv/demo/app.conf]/content")


def large_report(size, **fields):
    """Of at least `size` bytes, and how many files it changed. The fixture's failure comes after them all."""
    model = fixture("intentional")
    resource = model[model.index("  File[/srv/demo/app.conf]:") : model.index("  Schedule[puppet]:")]
    line = model[model.index("- level: notice") : model.index("- level: notice\n  message: Applied")]
    count = size // len(resource + line) + 1

    def copies(text):
        return "".join(text.replace("app.conf", f"app-{number}.conf") for number in range(count))

    body = report("failed_with_skipped", **fields).replace("\nlogs:\n", f"\nlogs:\n{copies(line)}")
    body = body.replace("      - Total\n      - 11\n", f"      - Total\n      - {count + 11}\n")
    return body.replace("\nresource_statuses:\n", f"\nresource_statuses:\n{copies(resource)}"), count


def basic(secret):
    return {"Authorization": "Basic " + base64.b64encode(f"puppet:{secret}".encode()).decode()}


def clear_site(server):
    """So that the next test on a shared server meets no finding of this one."""
    for post in server.rows("puppet/unreadable-reports"):
        server.api("DELETE", f"puppet/unreadable-reports/{post['id']}/")
    for node in server.rows("puppet/nodes"):
        server.api("POST", f"hosts/{node['host']}/retire/")
        server.wait_until_clear(host=node["host"])
