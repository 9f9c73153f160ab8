"""The games that the page offers, each with its layout."""

from dataclasses import dataclass, replace

from sparring.models import GameInfo
from sparring.server.ui import debug_tab, desk_tab, migrate_tab, repair_tab, sleuth_tab, support_tab
from sparring.server.ui.demo import Demo
from sparring.server.ui.layout import Layout

_LAYOUTS = {
    "debug": debug_tab.LAYOUT,
    "sleuth": sleuth_tab.LAYOUT,
    "migrate": migrate_tab.LAYOUT,
    "support": support_tab.LAYOUT,
    "repair": repair_tab.LAYOUT,
}


@dataclass(frozen=True)
class Offered:
    game: GameInfo
    layout: Layout

    @property
    def tab(self) -> str:
        return self.layout.tab or self.game.name

    @property
    def name(self) -> str:
        return self.tab.replace("-", " ").replace("_", " ")


def offered_games(demo: Demo) -> list[Offered]:
    """A game that is a desk under `tools=true`, as support is, is offered both ways."""
    offered = []
    for name, game in demo.games.items():
        layout = desk_tab.LAYOUT if game.is_desk else _LAYOUTS.get(name, Layout())
        offered.append(Offered(game, layout))
        if game.with_tools and game.with_tools.is_desk:
            offered.append(Offered(game.with_tools, replace(desk_tab.LAYOUT, tab=f"{name}-desk")))
    return offered
