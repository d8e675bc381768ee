// The address holds all that the reader chose, so that a link, Back and a reload show the same.
const listeners = [];

export const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function addressWith(changes) {
  const stated = Object.entries({ ...chosen(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(stated)}`;
}

export function choose(changes, { replace = false } = {}) {
  const address = addressWith(changes);
  if (address === (location.hash || "#")) return;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  announce();
}

export function announce() {
  for (const listener of listeners) listener(chosen());
}

export function onChoice(listener) {
  listeners.push(listener);
}

addEventListener("hashchange", announce);
