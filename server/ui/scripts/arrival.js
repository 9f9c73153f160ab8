// Selects the section and the game that the page's address names.
(sections, games) => {
  // Back may lead to an episode in another tab, which is then selected as on arrival.
  window.addEventListener("popstate", () => {
    const named = new URLSearchParams(location.search);
    const shown = ["play", null].includes(named.get("tab")) ? named.get("game") : named.get("tab");
    if (shown && !document.getElementById(shown)?.getClientRects().length) location.reload();
  });
  const query = new URLSearchParams(location.search);
  const [section, game] = [query.get("tab"), query.get("game")];
  const select = (tab, tabs) => ({ __type__: "update", ...(tabs.includes(tab) && { selected: tab }) });
  const problem = '<p class="s notice" role="alert">This server does not have the game in your link.</p>';
  return [select(section, sections), select(game, games), game && !games.includes(game) ? problem : ""];
}
