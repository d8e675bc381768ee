// Whatever came from a run enters the page as a text node, never as markup.

// These reorder the text around them, or do not show at all.
const UNSEEN =
  /[^\P{Cc}\t\n\r]|[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

export const byId = (id) => document.getElementById(id);

function visible(text) {
  const code = (mark) => mark.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return text.replace(UNSEEN, (mark) => `‹U+${code(mark)}›`);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Number.POSITIVE_INFINITY)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(visible(String(child)));
  }
  return element;
}

export function make(tag, properties, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

export const quiet = (text) => text && make("p", { className: "quiet" }, text);

export const isolated = (text) => make("bdi", {}, text);

// Each paragraph of prose takes its own direction. Code always runs from left to right.
export const prose = (text) => make("pre", { className: "prose", dir: "auto" }, text);

export const code = (...children) => make("pre", { dir: "ltr" }, ...children);

export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export const spaced = (name) => name.replaceAll("_", " ");

export const classOf = (mark) => mark.replaceAll(" ", "-");

// `content` is called when the part is first opened, and may give a promise.
export function folded(title, open, content) {
  const body = make("div", {});
  const details = make("details", { open }, make("summary", {}, title), body);
  const show = () => {
    const children = content();
    if (children instanceof Promise) children.then((loaded) => fill(body, loaded));
    else fill(body, children);
  };
  if (open) show();
  else details.addEventListener("toggle", show, { once: true });
  return details;
}

export function table(headings, rows) {
  const line = (tag, values) =>
    make(
      "tr",
      {},
      values.map((value) => make(tag, { className: "text", dir: "auto" }, value)),
    );
  const body = make(
    "tbody",
    {},
    rows.map((row) => line("td", row)),
  );
  const whole = make("table", {}, make("thead", {}, line("th", headings)), body);
  return make("div", { className: "scroll" }, whole);
}
