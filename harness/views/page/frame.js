// This runs first in an output's sandboxed frame, which has no origin and no network.

function giveStorage(name) {
  const held = {};
  const methods = {
    getItem: (key) => (Object.hasOwn(held, key) ? held[key] : null),
    setItem: (key, value) => void Object.assign(held, { [key]: String(value) }),
    removeItem: (key) => void delete held[key],
    clear: () => void Object.keys(held).map((key) => delete held[key]),
    key: (place) => Object.keys(held)[place] ?? null,
    get length() {
      return Object.keys(held).length;
    },
  };
  Object.defineProperty(window, name, { value: Object.setPrototypeOf(held, methods) });
}

// `files` has the data address of each kept file, by its path in the room.
function giveFiles(page, files) {
  const base = new URL(`http://room.invalid/${encodeURI(page)}`);
  const byAddress = new Map(
    Object.entries(files).map(([path, data]) => [new URL(`/${encodeURI(path)}`, base).href, data]),
  );
  const kept = (name) => byAddress.get(URL.parse(name, base)?.href.split(/[?#]/)[0]) ?? name;

  const [ownFetch, ownOpen] = [fetch, XMLHttpRequest.prototype.open];
  window.fetch = (name, ...rest) => ownFetch(kept(name), ...rest);
  XMLHttpRequest.prototype.open = function (method, name, ...rest) {
    return ownOpen.call(this, method, kept(name), ...rest);
  };
  for (const { prototype } of [HTMLImageElement, HTMLMediaElement, HTMLScriptElement]) {
    const { get, set } = Object.getOwnPropertyDescriptor(prototype, "src");
    Object.defineProperty(prototype, "src", {
      get,
      set(name) {
        set.call(this, kept(name));
      },
    });
  }
  // Markup that a script wrote is seen only when its loading fails.
  const tryAgain = ({ target }) => {
    const name = target.getAttribute?.("src");
    if (name && kept(name) !== name) target.setAttribute("src", kept(name));
  };
  addEventListener("error", tryAgain, true);
}

export function prepareFrame(page, files) {
  giveStorage("localStorage");
  giveStorage("sessionStorage");
  Object.defineProperty(document, "cookie", { value: "", writable: true });
  giveFiles(page, files);
  // A form's own handlers run first. It then has nowhere to be sent, so the page stays as it is.
  addEventListener("submit", (event) => event.target.method === "dialog" || event.preventDefault());
  document.currentScript.remove();
}
