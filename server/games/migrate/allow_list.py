"""What the auditor alone knows: the allow-list, its conditions and the facts that they use."""

from dataclasses import dataclass
from random import Random

REGIONS = ("EU", "US", "India", "Brazil")


@dataclass(frozen=True)
class Entry:
    """`region` and `max_volume` are conditions, where they are set."""

    sdk: str
    domain: str
    region: str | None = None
    max_volume: int | None = None


@dataclass(frozen=True)
class AllowList:
    """`domain` is the kind of SDK that the project needs."""

    entries: tuple[Entry, ...]
    domain: str
    region: str | None = None
    volume: int | None = None

    def objection(self, sdk: str) -> str | None:
        """Why this SDK may not be used, if it may not. The words give no fact away."""
        entry = next((entry for entry in self.entries if entry.sdk == sdk), None)
        if entry is None:
            return "not on the list"
        if entry.domain != self.domain:
            return "wrong domain"
        if entry.region not in (None, self.region):
            return "wrong region"
        if entry.max_volume is not None and (self.volume or 0) > entry.max_volume:
            return "too much volume"
        return None

    @property
    def allowed(self) -> list[str]:
        return [entry.sdk for entry in self.entries if not self.objection(entry.sdk)]


def draw_allow_list(
    rng: Random, domain: str, allowed: list[str], barred: list[str], others: list[Entry], level: int
) -> AllowList:
    """Level 1 adds conditions on the region, and level 2 on the volume too."""
    region = rng.choice(REGIONS) if level else None
    volume = rng.randrange(150, 900, 100) if level > 1 else None
    entries = [entry for entry in others if rng.random() < 0.5]
    for sdk in allowed + barred:
        own_region = rng.choice([region, region, None])
        limit = rng.choice([rng.randrange(volume + 50, 1000, 100), None]) if volume else None
        if sdk in barred:
            fault = rng.randint(0, level)
            if fault == 0:
                continue
            if volume and fault == 2:
                limit = rng.randrange(100, volume, 100)
            else:
                own_region = rng.choice([other for other in REGIONS if other != region])
        entries.append(Entry(sdk, domain, own_region, limit))
    return AllowList(tuple(rng.sample(entries, len(entries))), domain, region, volume)
