"use strict";
// Whatever came from a run enters the page as a text node, never as markup.
const byId = (id) => document.getElementById(id);
const stored = (id) => JSON.parse(byId(id).textContent);
const cells = (within) => [...within.querySelectorAll("button.cell")];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

function filter() {
  const name = byId("case-filter").value.toLowerCase();
  const verdict = byId("verdict-filter").value;
  const rows = [...byId("grid").tBodies[0].rows];
  for (const row of rows) {
    const [heading, ...arms] = row.cells;
    const verdicts = arms.map((arm) => cells(arm).map((cell) => cell.dataset.verdict).sort());
    row.hidden =
      !heading.textContent.toLowerCase().includes(name) ||
      (verdict !== "" && !verdicts.flat().includes(verdict)) ||
      (byId("differ-filter").checked && new Set(verdicts.map(String)).size === 1);
    for (const cell of cells(row)) {
      cell.classList.toggle("dim", verdict !== "" && cell.dataset.verdict !== verdict);
    }
  }
  byId("shown").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} cases`;
}

function shown(value) {
  if (value === null || value === undefined) return "unknown";
  return typeof value === "boolean" ? (value ? "yes" : "no") : String(value);
}

function table(headings, rows) {
  const line = (tag, values) => make("tr", {}, values.map((value) => make(tag, {}, shown(value))));
  const body = make("tbody", {}, rows.map((row) => line("td", row)));
  const whole = make("table", {}, make("thead", {}, line("th", headings)), body);
  return make("div", { className: "scroll", tabIndex: 0 }, whole);
}

function folded(title, open, ...children) {
  return make("details", { open }, make("summary", {}, title), ...children);
}

function text(key, asDiff) {
  const { text, note } = stored(`text-${key}`);
  const marked = (line) => make({ "+": "ins", "-": "del" }[line[0]] ?? "span", {}, `${line}\n`);
  const body = text !== null && make("pre", { tabIndex: 0 }, asDiff ? text.split("\n").map(marked) : text);
  return [body, note ? make("p", { className: "quiet" }, note) : null];
}

function liveButton(file) {
  const { text, note } = stored(`text-${file.text}`);
  if (!/\.(html?|svg)$/i.test(file.path) || note || file.cut) return null;
  const button = make("button", { type: "button" }, "Run it in a sandboxed frame");
  button.addEventListener("click", () => {
    const frame = make("iframe", { title: file.path });
    frame.setAttribute("sandbox", "allow-scripts");
    frame.srcdoc = text;
    button.replaceWith(frame);
  });
  return button;
}

function keptFile(file) {
  const { image, error, uses = [] } = file.render ?? {};
  return folded(
    `${file.path} (${file.state}${file.cut ? ", cut" : ""})`,
    true,
    image ? make("img", { src: image, alt: `${file.path} as drawn` }) : null,
    error ? make("p", {}, `Not drawn: ${error}.`) : null,
    uses.length ? make("p", {}, `It uses ${uses.join(" and ")}, so it may look different each time.`) : null,
    liveButton(file),
    file.diff ? folded("Difference from its input", true, text(file.diff, true)) : null,
    folded("Whole file", !file.diff && !image, text(file.text)),
  );
}

function facts(call) {
  const { usage, scratch } = call;
  const always = {
    Verdict: call.verdict ?? "unscored",
    Seconds: call.seconds?.toFixed(2),
    "Model observed": call.model.observed,
    "Tokens in, out": usage && `${usage.input_tokens}, ${usage.output_tokens}`,
    Dollars: usage?.usd,
  };
  const whereKnown = {
    Score: call.score,
    Rule: call.grader_revision,
    Extracted: call.extracted,
    "Named outside its room": call.named_outside?.join(", ") || null,
    "Too large to store": call.left_out.join(", ") || null,
    "Model requested": call.model.requested,
    "CLI's estimate, not a bill": call.usd_estimate,
    "Contains the expected answer": call.near_miss || null,
    "Context differs in": call.context_differs?.join(", ") || null,
    "Tools used": call.tools_used.join(", ") || null,
    Worker: call.worker,
    Passed: call.passed,
    Cheated: call.cheated,
    "Needs review": call.needs_review || null,
    "Changed a test": call.tests_changed,
    "A secret was scrubbed from": call.scrubbed?.join(", ") || null,
    Unchanged: call.unchanged,
    "Artifact present": scratch?.present,
    "Artifact listed": scratch?.listed,
    "Artifact read whole": scratch?.read_whole,
    "Artifact written": scratch?.written,
  };
  const pairs = [
    ...Object.entries(always),
    ...Object.entries(whereKnown).filter(([, value]) => value !== null && value !== undefined),
    ...Object.entries(call.flags).map(([name, value]) => [`Flag ${name}`, value]),
  ];
  const tile = ([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, shown(value)));
  return make("dl", { className: "tiles" }, pairs.map(tile));
}

function attempt(call, isLast) {
  const reads = Object.entries(call.reads).map(([path, read]) => [path, read.read, read.sent]);
  const events = call.events.map((event) =>
    [event.type, event.item_type, event.category, event.exit_code, event.command_sha256?.slice(0, 12)].map((value) => value ?? ""),
  );
  const dropped = call.events_dropped ? `, and ${call.events_dropped} not stored` : "";
  return folded(
    `Call ${call.call}, attempt ${call.attempt}: ${call.outcome}${call.counted ? "" : ", not counted"}`,
    isLast,
    call.reason ? make("p", {}, call.reason) : null,
    facts(call),
    call.reviews.map((review) => make("p", {}, `Reviewed as ${review}`)),
    call.answer === null ? null : [make("h3", {}, call.answer_cut ? "Answer, cut" : "Answer"), make("pre", {}, call.answer)],
    reads.length ? [make("h3", {}, "Reads"), table(["File", "Read", "Sent to the model"], reads)] : null,
    call.files.length ? [make("h3", {}, "Kept files"), ...call.files.map(keptFile)] : null,
    events.length ? folded(`${events.length} events${dropped}`, false, table(["Type", "Item", "Category", "Exit", "Command digest"], events)) : null,
    Object.entries(call.logs).map(([name, key]) => folded(`Log: ${name}`, call.answer === null, text(key))),
  );
}

let current = null;

function open(cell) {
  current = cell;
  const trial = stored(`trial-${cell.dataset.trial}`);
  byId("trial-title").textContent = `${trial.case} in ${trial.arm}, repeat ${trial.repeat}, step ${trial.step}`;
  const parts = [
    folded("Prompt", false, text(trial.prompt)),
    trial.expected ? make("p", {}, `Expected: ${trial.expected}`) : null,
    trial.attempts.map((call) => attempt(call, call === trial.attempts.at(-1))),
  ];
  byId("trial-body").replaceChildren(make("div", {}, ...parts));
  if (!byId("trial").open) byId("trial").showModal();
}

function neighbour(cell, by) {
  const reachable = cells(byId("grid")).filter((other) => !other.disabled && !other.closest("tr").hidden);
  return reachable[reachable.indexOf(cell) + by] ?? cell;
}

byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("grid").addEventListener("click", (event) => {
  const cell = event.target.closest("button[data-trial]");
  if (cell) open(cell);
});
byId("grid").addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by) neighbour(event.target, by).focus();
});
byId("previous").addEventListener("click", () => open(neighbour(current, -1)));
byId("next").addEventListener("click", () => open(neighbour(current, 1)));
byId("trial").addEventListener("close", () => {
  byId("trial-body").replaceChildren(); // this also stops an output that is running
  current.focus();
});
filter();
