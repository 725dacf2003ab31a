"""The pages of the manual, and the code in them."""

import re

from commands import ROOT

PAGES = [str(each.relative_to(ROOT)) for each in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
_FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")


def languages(page):
    return {language for language, _ in _FENCED.findall((ROOT / page).read_text())}


def blocks(page, *wanted):
    return [code for language, code in _FENCED.findall((ROOT / page).read_text()) if language in wanted]


def prose(page):
    return _FENCED.sub("", (ROOT / page).read_text())
