// One call: why it got its verdict, and then the evidence, with what matters most first.
import { storedText } from "./data.js";
import {
  classOf,
  code,
  counted,
  folded,
  isolated,
  make,
  prose,
  quiet,
  spaced,
  table,
} from "./dom.js";
import { webPage } from "./outputs.js";

const OPEN_FILES = 20;
const OPEN_DIFF_LINES = 2000;
const GRADER_LINES = 30;
const DIFF_TAGS = { "+": "ins", "-": "del", "@": "i" };

const heading = (text) => make("h3", {}, text);

export function badges({ verdict, marks }) {
  const badge = (name, text) => make("span", { className: `result ${name}` }, text);
  const own = badge(marks.includes("cheated") ? "unscored" : verdict, spaced(verdict));
  return [own, marks.map((mark) => [" ", badge(classOf(mark), mark)])];
}

function facts(call) {
  const tile = ([name, value]) =>
    make("div", {}, make("dt", {}, name), make("dd", { dir: "auto" }, value));
  return make("dl", { className: "tiles" }, call.facts.map(tile));
}

function graderRun({ summary, failed, passed, output }) {
  const lines = (output ?? "").trimEnd().split("\n");
  const test = ([name, outcome]) => make("li", {}, make("code", {}, name), `: ${outcome}`);
  return [
    heading("Grader"),
    make("p", {}, `${summary}.`),
    failed.length > 0 && make("ul", { className: "failed-tests" }, failed.map(test)),
    passed.length > 0 &&
      folded(`${counted(passed.length, "test")} passed`, false, () =>
        make(
          "ul",
          {},
          passed.map((name) => test([name, "passed"])),
        ),
      ),
    output === null && quiet("This copy withholds its output."),
    output && make("div", { className: "end" }, code(lines.slice(-GRADER_LINES).join("\n"))),
    lines.length > GRADER_LINES &&
      folded(`All ${counted(lines.length, "line")} of its output`, false, () => code(output)),
  ];
}

function fileChange({ path, state, diff, note, generated }, number) {
  const start = diff.search(/^@@ /m);
  const lines = diff.slice(Math.max(start, 0)).split("\n").slice(0, -1);
  const marked = (line) => [make(DIFF_TAGS[line[0]] ?? "span", {}, line), "\n"];
  const open = !generated && number < OPEN_FILES && lines.length <= OPEN_DIFF_LINES;
  const modes = diff.match(/^old mode (\d+)\nnew mode (\d+)$/m);
  return folded([isolated(path), ` (${state})`], open, () => [
    modes && quiet(`Its mode changed from ${modes[1]} to ${modes[2]}.`),
    start >= 0 && code(lines.map(marked)),
    quiet(note),
  ]);
}

function patch({ files, notes }) {
  const [source, generated] = [false, true].map((is) => files.filter((f) => f.generated === is));
  const title = source.length ? `Patch, ${counted(source.length, "file")}` : "Patch";
  const isEmpty = !files.length && !notes.length;
  return [
    heading(title),
    source.map(fileChange),
    generated.length > 0 &&
      folded(counted(generated.length, "generated file"), false, () => generated.map(fileChange)),
    notes.map(quiet),
    isEmpty && quiet("No file changed."),
  ];
}

function step({ kind, title, texts, result }) {
  const isProse = ["message", "reasoning", "notice"].includes(kind);
  const text = ([label, body]) => [quiet(label), (isProse ? prose : code)(body)];
  return make(
    "li",
    { className: `step ${kind}` },
    make(
      "p",
      { dir: "ltr" },
      title,
      result && [" ", make("span", { className: "result wrong" }, result)],
    ),
    texts.map(text),
  );
}

function steps(call) {
  const events = () => table(["Event", "Category", "Exit status"], call.events);
  return [
    heading("Steps"),
    call.steps.length > 0 && make("ol", { className: "steps" }, call.steps.map(step)),
    !call.steps.length && quiet(call.noSteps ?? "It took none."),
    call.events.length > 0 && folded(counted(call.events.length, "event"), false, events),
  ];
}

function records({ reads, files, context, logs, steps: taken, answer: said }) {
  const stored = (title, reference, open = false) =>
    folded(title, open, () => storedText(reference));
  const headings = ["File", "Read", "Sent to the model"];
  const all = reads && `${reads.whole} of ${counted(reads.rows.length, "file")} read whole`;
  const parts = [
    reads && folded(all, false, () => table(headings, reads.rows)),
    ...files.map(([path, reference]) => stored(["Kept file: ", isolated(path)], reference)),
    context && stored("The injected context", context),
    ...logs.map(([name, log]) => stored(`Log: ${name}`, log, said === null && !taken.length)),
  ].filter(Boolean);
  return parts.length > 0 && [heading("Records"), parts];
}

function why(call) {
  const rule = call.rule && make("span", { className: "quiet" }, ` The rule is ${call.rule}.`);
  return make("p", { className: "why" }, badges(call), " ", isolated(call.why), rule);
}

function answer(call) {
  const title = heading(call.answerCut ? "Answer, cut" : "Answer");
  return call.answer !== null && [title, prose(call.answer)];
}

// What a member of a team found in the scratch folder, changed there, and carried over.
export function turnParts({ found, changes, carried, note }) {
  const item = (...parts) => make("li", {}, parts);
  const list = (items) => items.length > 0 && make("ul", { className: "turn" }, items);
  const quoted = ({ text, lines }) => item(text, lines.length > 0 && code(lines.join("\n")));
  return {
    "Found, from others": list(found.map((text) => item(text))),
    "Changed, and who read it": [list(changes.map((text) => item(text))), quiet(note)],
    "Carried over": list(carried.map(quoted)),
  };
}

function scratchFolder({ turn }) {
  const parts = turn && turnParts(turn);
  return turn && [heading("The scratch folder"), table(Object.keys(parts), [Object.values(parts)])];
}

const pages = (call) => call.pages.length > 0 && [heading("Pages"), call.pages.map(webPage)];

// Always as many parts, so that those of several arms line up.
export function compared(call) {
  return [why(call), answer(call), pages(call), steps(call), call.patch && patch(call.patch)];
}

export function told(call, expected) {
  return [
    why(call),
    call.reviews.map((review) => make("p", {}, review)),
    facts(call),
    answer(call),
    expected && make("p", {}, "Expected: ", isolated(expected)),
    call.judge && [heading("The judge's reply"), prose(call.judge)],
    pages(call),
    scratchFolder(call),
    call.grader && graderRun(call.grader),
    call.patch && patch(call.patch),
    steps(call),
    records(call),
  ];
}
