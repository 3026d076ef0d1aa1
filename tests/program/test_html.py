import os
import re
import subprocess

from descheduler.testing import node, pod
from tests.specs import taints

EVIL = "<img src=x onerror=document.title=1>"
PROBE = """<script>document.body.dataset.seen = [
  document.images.length, document.documentElement.scrollWidth <= innerWidth,
  ...[...document.querySelectorAll(".card")].map(card => card.querySelector("i.after").offsetWidth > 0),
]</script>"""


def test_a_browser_draws_the_plan_and_cluster_text_stays_text(cli, saved, tool, tmp_path):
    objects = [node("a", zone=EVIL, taints=[EVIL]), node("b", zone="b"), pod(EVIL, "a")]
    page = cli(
        "--policy-config-file", saved(taints(), "policy.json"), "--snapshot", saved(objects), "--output=html"
    ).stdout
    assert "default-src 'none'" in page and not re.search(r"https?://|<script|url\(", page)
    # The page forbids scripts; lifting that lets the probe run, and would let anything injected run too.
    path = saved(page.replace("default-src 'none'; ", "").replace("</body>", f"{PROBE}</body>"), "plan.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    browser = [
        tool("chromium", "install Chromium"),
        *flags.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path}/profile",
    ]
    drawn = subprocess.run(
        [*browser, "--dump-dom", path.as_uri()], capture_output=True, text=True, timeout=90, check=True
    ).stdout
    assert 'data-seen="0,true,false,true"' in drawn  # no image, no sideways scrolling, node a emptied and b filled
    assert "default/&lt;img" in drawn


def test_a_large_cluster_is_drawn_as_profiles_and_capacity_has_a_page(cli, saved):
    cluster = saved([node(f"n{i}", zone="abc"[i % 3]) for i in range(300)])
    assert (
        cli("--policy-config-file=examples/policy.yaml", "--snapshot", cluster, "--output=html").stdout.count("<svg")
        == 9
    )
    assert "<strong>storage</strong>" in cli("capacity", "--snapshot=examples/cluster.json", "--output=html").stdout
