// Selects the section and the game that the page's address names.
(sections, games) => {
  const query = new URLSearchParams(location.search);
  const [section, game] = [query.get("tab"), query.get("game")];
  const select = (tab, tabs) => ({ __type__: "update", ...(tabs.includes(tab) && { selected: tab }) });
  const problem = '<p class="s notice" role="alert">This server does not have the game in your link.</p>';
  return [select(section, sections), select(game, games), game && !games.includes(game) ? problem : ""];
}
