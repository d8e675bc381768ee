// The grid shows one page of cases at a time, and is one stop for the Tab key.
import { addressWith, choose } from "./address.js";
import { cases, placeOf, run } from "./data.js";
import { byId, classOf, counted, fill, isolated, make, spaced } from "./dom.js";

const TRIALS_A_PAGE = 1200;
const grid = byId("grid");
const casesAPage = Math.ceil(TRIALS_A_PAGE / (run.arms.length * run.repeats * run.steps));
const glyphs = new Map(
  [...byId("legend").querySelectorAll("[data-verdict]")].map((sample) => [
    sample.dataset.verdict,
    sample.textContent,
  ]),
);
let buttons = new Map();
let rows = [];
let focused = null;

function cell(trial, matches) {
  const result = trial.marks.includes("cheated") ? "cheated" : trial.verdict;
  const words = [spaced(trial.verdict), ...trial.marks, ...placeOf(trial), trial.model];
  const label = words.filter(Boolean).join(", ");
  const isStep = run.steps > 1 && result === "unscored";
  const button = make(
    "button",
    { type: "button", tabIndex: -1, title: label, ariaLabel: label, trial },
    trial.thumbnail &&
      make("img", { src: trial.thumbnail, alt: "", loading: "lazy", width: 96, height: 96 }),
    isStep ? (trial.place % run.steps) + 1 : glyphs.get(result),
  );
  button.classList.add("cell", result, ...trial.marks.map(classOf));
  button.classList.toggle("dim", !matches.has(trial));
  button.dataset.verdict = trial.verdict;
  if (!trial.data) button.ariaDisabled = "true";
  buttons.set(trial, button);
  return button;
}

// A strip is a chain's steps, or else all the repeats.
function strips(arm, matches) {
  const length = run.steps > 1 ? run.steps : arm.length;
  return Array.from({ length: arm.length / length }, (_, number) => {
    const own = arm.slice(number * length, (number + 1) * length);
    return make(
      "div",
      { className: "strip" },
      own.map((trial) => cell(trial, matches)),
    );
  });
}

function line({ name, arms }, columns, matches) {
  const cells = columns.map((n) => make("td", { className: "text" }, strips(arms[n], matches)));
  return make("tr", {}, make("th", { scope: "row" }, isolated(name)), cells);
}

function pager(page, pages) {
  const link = (number, text) =>
    number >= 1 && number <= pages && make("a", { href: addressWith({ page: number }) }, text);
  const where = make("span", {}, `Page ${page} of ${pages}`);
  return pages > 1 && [link(page - 1, "Earlier cases"), where, link(page + 1, "Later cases")];
}

export const pageOf = (trial) => Math.floor(rows.indexOf(trial.row) / casesAPage) + 1;

export function showGrid({ matched, columns, page: wantedPage, isWhole }) {
  const matches = new Set(matched);
  rows = [...new Set(matched.map((trial) => trial.row))];
  const pages = Math.ceil(rows.length / casesAPage);
  const page = Math.max(Math.min(Math.trunc(Number(wantedPage)) || 1, pages), 1);
  const shown = isWhole ? rows : rows.slice((page - 1) * casesAPage, page * casesAPage);
  buttons = new Map();
  fill(
    grid.tBodies[0],
    shown.map((row) => line(cases[row], columns, matches)),
  );
  for (const [column, heading] of [...grid.tHead.rows[0].cells].slice(1).entries()) {
    heading.hidden = !columns.includes(column);
  }
  fill(byId("pager"), pager(page, pages));
  const some = `${rows.length.toLocaleString("en")} of ${counted(cases.length, "case")}`;
  byId("shown").value = `${some}, ${counted(matched.length, "trial")}`;
  makeReachable(matched.find((trial) => buttons.has(trial)));
}

function makeReachable(trial) {
  if (focused) focused.tabIndex = -1;
  focused = buttons.get(trial);
  if (focused) focused.tabIndex = 0;
}

export const focusOn = (trial) => buttons.get(trial)?.focus();

function neighbour(trial, key) {
  const shown = [...buttons.keys()];
  const sameRow = shown.filter(({ row }) => row === trial.row);
  const sameColumn = shown.filter(
    (one) => one.column === trial.column && one.place === trial.place,
  );
  const along = (list, by) => list[list.indexOf(trial) + by] ?? trial;
  return {
    ArrowLeft: along(shown, -1),
    ArrowRight: along(shown, 1),
    ArrowUp: along(sameColumn, -1),
    ArrowDown: along(sameColumn, 1),
    Home: sameRow[0],
    End: sameRow.at(-1),
  }[key];
}

grid.addEventListener("focusin", ({ target }) => target.trial && makeReachable(target.trial));
grid.addEventListener("click", ({ target }) => {
  const trial = target.closest("button")?.trial;
  if (trial?.data) choose({ call: trial.call, step: "" });
});
grid.addEventListener("keydown", (event) => {
  const next = event.target.trial && !event.altKey && neighbour(event.target.trial, event.key);
  if (!next) return;
  event.preventDefault();
  focusOn(next);
});
