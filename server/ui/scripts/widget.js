// Runs one widget. Gradio provides `element`, `props` and `server`.
// The browser holds the widget's state and the drafts, and sends the state with each action.
// So any request can be repeated, and a reload or a restart of the server loses nothing.

const RETRIES = 20;
const RETRY_MS = 1500;
const HIDDEN_POLL_MS = 300;
const name = props.widget_name;
const all = (selector) => [...element.querySelectorAll(selector)];
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

const nothingSaved = () => ({ state: null, link: null, drafts: {} });

let saved = nothingSaved();
let screen = { regions: {}, then: null };
let shownAt = Date.now();
// A new episode that waits for the visitor's leave to replace theirs.
let offered = null;
let newestRequest = 0;
let isBusy = false;
let followsAnswers = false;

// Storage is by link, so that Back finds its own episode. A browser may forbid it in a frame.
const storageKey = (link) => `sparring/1/${name}/${link ?? ""}`;

function save(oldLink = saved.link) {
  try {
    sessionStorage.removeItem(storageKey(oldLink));
    sessionStorage.setItem(storageKey(saved.link), JSON.stringify(saved));
    sessionStorage.setItem(storageKey(null), JSON.stringify(saved));
  } catch {}
}

function load(link) {
  try {
    return JSON.parse(sessionStorage.getItem(storageKey(link)));
  } catch {
    return null;
  }
}

function showInAddress(isNewEntry) {
  const address = new URL(location);
  if (!saved.link || address.searchParams.get("game") !== name) return;
  address.searchParams.set("episode", saved.link);
  if (isNewEntry) history.pushState(null, "", address);
  else history.replaceState(history.state, "", address);
}

const valueOf = (field) => (field.type !== "checkbox" || field.checked ? field.value : "");
const isFolded = (field) => "unlessFolded" in field.dataset && !field.closest("details").open;
const isEdited = (field) =>
  field.matches("select, [type=checkbox]") ? valueOf(field) : field.value !== field.defaultValue;

function draw(regions, isForced) {
  const focused = element.contains(document.activeElement) ? document.activeElement : {};
  const opened = all("details[data-name][open]").map((details) => details.dataset.name);
  for (const region of all("[data-region]")) {
    const html = regions[region.dataset.region];
    if (html !== undefined && (isForced || html !== screen.regions[region.dataset.region])) {
      region.innerHTML = html;
    }
  }
  for (const details of all("details[data-name]")) {
    details.open = opened.includes(details.dataset.name);
  }
  for (const field of all("[data-draft]")) {
    const draft = saved.drafts[field.name];
    if (draft === undefined || draft === valueOf(field)) continue;
    if (field.type === "checkbox") field.checked = Boolean(draft);
    else field.value = draft;
  }
  const successor = all("[name]").find((field) => field.name === focused.name);
  if (successor && successor !== focused) {
    successor.focus({ preventScroll: true });
    successor.setSelectionRange?.(focused.selectionStart, focused.selectionEnd);
  }
}

function report(problem, action) {
  const notices = all("[data-notice]");
  for (const notice of notices) notice.textContent = "";
  if (!problem) return;
  const nearest = notices.find((one) => one.dataset.notice.split(" ").includes(action));
  (nearest ?? notices[0]).textContent = problem;
  (nearest ?? notices[0]).scrollIntoView({ block: "nearest" });
}

function setBusy(value) {
  isBusy = value;
  element.ariaBusy = String(value);
  for (const control of all("[data-action]")) control.ariaDisabled = String(value);
}

// Returns null if a newer request has replaced this one, as Stop does.
async function ask(event, request) {
  for (let tries = 0; tries < RETRIES; tries++) {
    const answer = await server.respond(event).catch(() => null);
    if (request !== newestRequest) return null;
    if (answer) {
      if (tries) report("");
      return answer;
    }
    report("The server cannot be reached. Nothing is lost. Trying again…", event.action);
    await sleep(RETRY_MS);
    if (request !== newestRequest) return null;
  }
  return { problem: "The server does not answer. Nothing is lost: try again, or reload the page." };
}

function offer(answer) {
  offered = answer;
  const [question] = all("[data-confirm]");
  if (!question) return;
  question.hidden = !answer;
  if (answer) question.querySelector("button").focus();
}

// "New episode" says what it does, and Back returns to the one before, so it need not ask.
function mustAsk(answer, action) {
  const hasWork = screen.has_work || all('[name^="move/"]').some(isEdited);
  return answer.is_new && hasWork && (action !== "new" || answer.link === saved.link);
}

function accept(answer) {
  const oldLink = saved.link;
  const isNewEntry = answer.is_new && oldLink && oldLink !== answer.link;
  const isKept = ([field]) => !answer.forget.some((prefix) => field.startsWith(prefix));
  const drafts = Object.fromEntries(Object.entries(saved.drafts).filter(isKept));
  saved = { state: answer.state, link: answer.link, drafts };
  save(isNewEntry ? answer.link : oldLink);
  showInAddress(isNewEntry);
  draw(answer.regions, answer.forget.length > 0);
  screen = answer;
  shownAt = Date.now();
  if (followsAnswers) {
    all("[data-answer]").at(-1)?.scrollIntoView({ block: "nearest" });
    all("[data-outcome]").at(-1)?.scrollIntoView({ block: "nearest" });
  }
}

// Takes the screen's next action by itself. That waits while the visitor is in another tab.
async function goOn(request) {
  if (!screen.then) return;
  await sleep(1000 * screen.delay_seconds);
  while (request === newestRequest && !element.getClientRects().length) await sleep(HIDDEN_POLL_MS);
  if (request === newestRequest) act(screen.then, "", true);
}

// An automatic action, such as another player's move, leaves the controls usable.
async function act(action, value = "", isAutomatic = false) {
  const request = ++newestRequest;
  const inSight = all("input, select, textarea").filter((field) => !isFolded(field));
  const fields = Object.fromEntries(inSight.map((field) => [field.name, valueOf(field)]));
  if (!isAutomatic) {
    report("");
    offer(null);
    setBusy(true);
  }
  const answer = await ask({ widget: name, action, value, fields, state: saved.state }, request);
  if (!answer) return;
  if (mustAsk(answer, action)) offer(answer);
  // With no new screen, the last one is drawn again, so that a refused choice is undone.
  if (answer.regions && answer !== offered) accept(answer);
  else draw(screen.regions, true);
  setBusy(false);
  if (answer.problem) report(answer.problem, action);
  if (answer.regions || !isAutomatic) goOn(request);
}

function choose(choice) {
  const answer = offered;
  offer(null);
  if (choice !== "replace") return;
  accept(answer);
  goOn(++newestRequest);
}

function linkInAddress() {
  const query = new URLSearchParams(location.search);
  return query.get("game") === name ? query.get("episode") : null;
}

function openEpisode() {
  saved = load(linkInAddress()) ?? nothingSaved();
  screen = { regions: {}, then: null };
  for (const field of all('[name^="move/"]')) field.remove();
  draw({}, false);
  act("open", linkInAddress() ?? "");
}

element.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-action], button[data-choice]");
  if (!button) return;
  event.preventDefault();
  const isSecondClick = event.detail > 1;
  if (isBusy || isSecondClick) return;
  if (button.dataset.choice) return choose(button.dataset.choice);
  followsAnswers = "follows" in button.dataset;
  act(button.dataset.action, button.value);
});

element.addEventListener("change", ({ target }) => {
  if (!target.dataset.action) return;
  followsAnswers = false;
  act(target.dataset.action);
});

element.addEventListener("input", ({ target }) => {
  if (!("draft" in target.dataset)) return;
  saved.drafts[target.name] = valueOf(target);
  save();
});

element.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("sparring-address", () => showInAddress(false));
window.addEventListener("popstate", () => {
  if (linkInAddress() && linkInAddress() !== saved.link) openEpisode();
});

setInterval(() => {
  const seconds = Math.round((Date.now() - shownAt) / 1000);
  for (const counter of all("[data-elapsed]")) counter.textContent = `(${seconds} s)`;
}, 1000);

openEpisode();
