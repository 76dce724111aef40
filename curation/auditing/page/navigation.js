/* The page's state is in the URL fragment, so that Back, a reload and a shared link restore it. In an iframe it is only
   in memory, because the history belongs to the embedding page. */

const DEFAULT_STATE = { section: "", set: "", outcome: "", search: "", row: "", topic: "", color: "", breakdown: "" };
const hasHistory = window === window.top;
const stateListeners = [];
let currentState = {};

const getState = () => currentState;
const readState = () => ({ ...DEFAULT_STATE, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
const formatFragment = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;

/** Call `listener` with the state at start-up, and whenever one of its `keys` changes. */
const onStateChange = (keys, listener) => stateListeners.push({ keys, listener });

function applyState(state) {
  const previous = currentState;
  currentState = state;
  for (const { keys, listener } of stateListeners)
    if (keys.some((key) => state[key] !== previous[key])) listener(state);
}

function replaceState(changes) {
  applyState({ ...currentState, ...changes });
  if (hasHistory) history.replaceState(history.state ?? {}, "", formatFragment(currentState));
}

function pushState(changes) {
  if (hasHistory) history.pushState({ isPushed: true }, "", formatFragment({ ...currentState, ...changes }));
  applyState({ ...currentState, ...changes });
}

/** Undo the last `pushState`. If the current entry was opened from a link instead, apply `changes`. */
const popState = (changes) => (hasHistory && history.state?.isPushed ? history.back() : replaceState(changes));

function showSection(id) {
  const section = document.getElementById(id);
  if (!section) return;
  scrollBy(0, section.getBoundingClientRect().top - 64); // `scrollIntoView` would also scroll an embedding page.
  section.querySelector("h2")?.focus({ preventScroll: true });
}

function createSectionLink(name) {
  const section = name.toLowerCase();
  function onclick(event) {
    event.preventDefault();
    pushState({ section });
    showSection(section);
  }
  return assign(create("a", name), { href: formatFragment({ section }), onclick });
}

function startNavigation() {
  const isFirstVisit = !(hasHistory && history.state); // Otherwise the browser restores the scroll position.
  replaceState(readState());
  if (isFirstVisit) showSection(currentState.section);
  // Back keeps the moved thresholds. An entry without a state is a URL that the user entered.
  onpopstate = (event) => replaceState({ ...readState(), ...(event.state && { set: currentState.set }) });
}
