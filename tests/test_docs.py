import re
import shlex
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from babylm import load_config

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted([*ROOT.glob("[a-z]*/README.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]),
]


def commands(page):
    """(config name, arguments) of the babylm commands in a page's code blocks, except those with files of their own."""
    for block in re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        for module, arguments in re.findall(r"^python -m babylm\.([\w.]+)(.*)", block.replace("\\\n", ""), re.M):
            if "--config" not in arguments:
                yield module.replace(".", "_"), shlex.split(arguments.replace(" ... ", " "), comments=True)


def first_choice(override):
    if override.is_sweep_override():
        return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"
    return override.input_line


@pytest.mark.parametrize("name, arguments", [command for page in PAGES for command in commands(page)])
def test_every_command_in_the_manual_names_settings_that_exist(name, arguments):
    if "-m" in arguments:
        parsed = OverridesParser.create().parse_overrides([argument for argument in arguments if argument != "-m"])
        arguments = [first_choice(override) for override in parsed]
    assert load_config(name, arguments)  # raises for an unknown key or option


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
