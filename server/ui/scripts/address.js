// Puts a chosen tab in the page's address, so that a reload returns to it.
(parameter, tab) => {
  const address = new URL(location);
  const named = address.searchParams.get(parameter);
  // Gradio begins by selecting its first tab, which must not erase a link to another.
  window.sparringSelected ??= new Set();
  const isFirst = !window.sparringSelected.has(parameter);
  window.sparringSelected.add(parameter);
  if (named !== tab && !(isFirst && named)) {
    if (parameter === "game") address.searchParams.delete("episode");
    address.searchParams.set(parameter, tab);
    history.replaceState(history.state, "", address);
  }
  window.dispatchEvent(new Event("sparring-address"));
}
