// Diffs: the lines of one, and a whole patch with its list of files.
import { counted, folded, isolated, make, quiet } from "./dom.js";

const OPEN_FILES = 20;
const OPEN_DIFF_LINES = 2000;
const TAGS = { "+": "ins", "-": "del" };

// A carriage return would not show, so a line that only gained one would look unchanged.
function withReturns(line) {
  const sign = () => make("span", { className: "return", title: "A carriage return" }, "CR");
  return line.split("\r").map((part, place) => [place > 0 && sign(), part]);
}

// Only a hunk whose heading has numbers gets line numbers.
export function diffLines(diff) {
  let numbers = null;
  const row = (line) => {
    const heading = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (heading) numbers = { old: Number(heading[1]), now: Number(heading[2]) };
    if (/^(@@|\\|\*\*\* )/.test(line)) return make("i", {}, line);
    const shown = make(TAGS[line[0]] ?? "span", {}, withReturns(line));
    if (numbers) {
      shown.dataset.old = line[0] === "+" ? "" : numbers.old++;
      shown.dataset.new = line[0] === "-" ? "" : numbers.now++;
    }
    return shown;
  };
  const rows = diff.replace(/\n$/, "").split("\n").map(row);
  return make("div", { className: numbers ? "diff numbered" : "diff", dir: "ltr" }, rows);
}

function counts({ added, removed }) {
  if (added === null) return false;
  const count = (className, text) => make("span", { className }, text);
  return make(
    "span",
    { className: "counts" },
    count("added", `+${added}`),
    " ",
    count("removed", `−${removed}`),
  );
}

function fileName({ path, renamed_from: before }) {
  return [before !== null && [isolated(before), " → "], isolated(path)];
}

function fileChange(file, number) {
  const { state, diff, note, generated, line_endings: endings } = file;
  const start = diff.search(/^@@ /m);
  const body = start < 0 ? "" : diff.slice(start);
  const open = !generated && number < OPEN_FILES && body.split("\n").length <= OPEN_DIFF_LINES;
  const modes = diff.match(/^old mode (\d+)\nnew mode (\d+)$/m);
  const shown = folded([fileName(file), ` (${state}) `, counts(file)], open, () => [
    modes && quiet(`Its mode changed from ${modes[1]} to ${modes[2]}.`),
    endings && quiet(`Its line endings changed from ${endings[0]} to ${endings[1]}.`),
    body && diffLines(body),
    quiet(note),
  ]);
  shown.className = "file";
  return shown;
}

function fileList(files, shown) {
  const item = (file, number) => {
    const button = make("button", { type: "button", className: "link" }, fileName(file));
    button.addEventListener("click", () => {
      shown[number].open = true;
      shown[number].scrollIntoView();
    });
    return make("li", {}, button, ` ${file.state} `, counts(file));
  };
  return make("ul", { className: "files" }, files.map(item));
}

export function patch({ files, notes }) {
  const [source, generated] = [false, true].map((is) => files.filter((f) => f.generated === is));
  const sum = (key) => source.reduce((total, file) => total + (file[key] ?? 0), 0);
  const size = [
    `, ${counted(source.length, "file")} `,
    counts({ added: sum("added"), removed: sum("removed") }),
  ];
  const shown = source.map(fileChange);
  return [
    make("h3", {}, "Patch", source.length > 0 && size),
    source.length > 1 && fileList(source, shown),
    shown,
    generated.length > 0 &&
      folded(counted(generated.length, "generated file"), false, () => generated.map(fileChange)),
    notes.map(quiet),
    !files.length && !notes.length && quiet("No file changed."),
  ];
}
