"""Every family, by each name that a model may use. A record in one of these modules is all it takes."""

from hmmc.compiler.families import circular, counts, elliptical, matrices, positive, real, shares
from hmmc.compiler.families.record import Family

FAMILIES: dict[str, Family] = {
    name: record
    for module in (real, positive, circular, counts, shares, elliptical, matrices)
    for record in vars(module).values()
    if isinstance(record, Family)
    for name in (record.name, *record.aliases)
}


def family_named(name: str) -> Family:
    return FAMILIES[name]
