// A message, from the tree that `views/messages.py` made of it. No node has an attribute.
import { code, make, prose } from "./dom.js";

const INLINE = "strong em s code small br".split(" ");
const BLOCKS = "div p h4 ul ol li blockquote hr table thead tbody tr th td".split(" ");

function built(node) {
  if (typeof node === "string") return node;
  const [tag, ...children] = node;
  if (tag === "pre") return code(children);
  if (tag === "ol") return make(tag, { start: children[0] }, children.slice(1).map(built));
  if (BLOCKS.includes(tag)) return make(tag, { dir: "auto" }, children.map(built));
  return make(INLINE.includes(tag) ? tag : "span", {}, children.map(built));
}

export function message(text, tree) {
  return tree ? Object.assign(built(tree), { className: "markdown" }) : prose(text);
}
