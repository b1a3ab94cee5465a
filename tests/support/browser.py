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
    ]
    command += [
        f"--user-data-dir={page.parent / 'profile'}",
        "--hide-scrollbars",
        f"--window-size={size[0]},{size[1]}",
    ]
    command += [f"--blink-settings=preferredColorScheme={0 if dark else 1}", *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def evaluated(folder, text, expression, **options):
    """The page forbids scripts. This copy does not, so markup that got through would run."""
    report = (
        f"document.documentElement.textContent = 'RESULT' + JSON.stringify({expression}) + 'END'"
    )
    page = folder / "probed.html"
    page.write_text(
        _POLICY.sub("", text) + f"<script>addEventListener('load', () => {{ {report} }})</script>"
    )
    return json.loads(
        html.unescape(re.search(r"(?s)RESULT(.*)END", chromium(page, "--dump-dom", **options))[1])
    )
