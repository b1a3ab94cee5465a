"""Headless Chromium, in a network namespace that leads nowhere."""

import html
import json
import re
import subprocess

_POLICY = re.compile(r'<meta http-equiv="Content-Security-Policy"[^>]*>')


def chromium(page, *flags, dark=False, size=(1280, 900)):
    command = [
        "unshare",
        "--map-root-user",
        "--net",
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={page.parent / 'profile'}",
        "--hide-scrollbars",
        f"--window-size={size[0]},{size[1]}",
        f"--blink-settings=preferredColorScheme={0 if dark else 1}",
        *flags,
        page.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def evaluated(folder, text, expression, **options):
    """The page forbids scripts. This copy does not, so markup that got through would run."""
    report = (
        f"document.documentElement.textContent = 'RESULT' + JSON.stringify({expression}) + 'END'"
    )
    page = folder / "probed.html"
    script = f"<script>addEventListener('load', () => {{ {report} }})</script>"
    page.write_text(_POLICY.sub("", text) + script)
    document = chromium(page, "--dump-dom", **options)
    result = re.search(r"(?s)RESULT(.*)END", document)[1]
    return json.loads(html.unescape(result))
