"""Writes families.md from the families' records."""

from pathlib import Path

from hmmc.compiler.check.slots import describe_domain
from hmmc.compiler.explain import SPACES
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import Domain, Family

PAGE = Path(__file__).with_name("families.md")
HEAD = """\
# Families

Arguments are in positional order. Every density can describe data, and every continuous one can be a prior,
wherever its support fits. [The language](language.md) has the shorthands built on them. This page is written
by `write_families.py`.

| Family | Values | Arguments | Notes |
|---|---|---|---|
"""


def words(domain: Domain) -> str:
    entry = describe_domain(domain).replace("finite", "real")
    return SPACES.get(domain.space) or (f"a vector, each entry {entry}" if domain.rank else entry)


def row(family: Family) -> str:
    slots = family.arguments
    call = ", ".join(a.name if a.default is None else f"{a.name} = {a.default:g}" for a in slots)
    names = ", also ".join([f"`{family.name}({call})`", *(f"`{alias}`" for alias in family.aliases)])
    arguments = "; ".join(f"`{slot.name}`: {words(slot.domain)}" for slot in slots)
    return f"| {names} | {words(family.support)} | {arguments} | {family.description} |\n"


def page() -> str:
    return HEAD + "".join(map(row, dict.fromkeys(FAMILIES.values())))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
