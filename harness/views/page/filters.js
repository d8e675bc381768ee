import { choose, chosen } from "./address.js";
import { cases, run, trialOf, trials } from "./data.js";
import { byId } from "./dom.js";

const form = byId("filters");
const fields = [...form.elements].filter((field) => field.name);
const comparable = (text) => text.trim().normalize("NFC").toLowerCase();
// Such a trial says nothing about its agent.
const WITHOUT_RESULT = ["missing", "spared", "unscored", "operational_failure"];

const isSolved = ({ verdict, marks }) => verdict === "correct" && !marks.includes("cheated");

function isFailure(trial) {
  return !isSolved(trial) && !["missing", "spared", "unscored"].includes(trial.verdict);
}

// The share of an arm's results for one case that pass `test`, or null if it has none.
function shareOf(arm, test = isSolved) {
  const results = arm.filter(({ verdict }) => !WITHOUT_RESULT.includes(verdict));
  return results.length ? results.filter(test).length / results.length : null;
}

function armsDiffer({ arms }) {
  const shares = (test) => arms.map((arm) => shareOf(arm, test)).filter((share) => share !== null);
  const differ = (test) => new Set(shares(test)).size > 1;
  return differ(isSolved) || differ(({ marks }) => marks.includes("cheated"));
}

// The columns against which the trials of a column are held.
function referencesOf(column, than) {
  if (than !== "control") return [Number(than) - 1];
  return run.controls.filter(([, treatment]) => treatment === column).map(([control]) => control);
}

function isWorse({ row, column }, than) {
  const { arms } = cases[row];
  const own = shareOf(arms[column]);
  return (
    own !== null && referencesOf(column, than).some((other) => own < shareOf(arms[other] ?? []))
  );
}

export const filtersIn = (choice) => JSON.stringify(fields.map(({ name }) => choice[name]));

// With one arm chosen, the grid shows only that one and those that it is held against.
export function columnsFor({ arm, worse }) {
  const every = run.arms.map((_, column) => column);
  const own = run.arms.indexOf(arm);
  const shown = [own, ...(worse ? referencesOf(own, worse) : [])];
  return own < 0 ? every : every.filter((column) => shown.includes(column));
}

export function matching(choice, found) {
  const text = comparable(choice.case ?? "");
  const exact = text.match(/^"(.*)"$/s);
  const group = new Set(run.groups[choice.why - 1]?.map(trialOf));
  const fits = cases.map(
    (one) =>
      (exact ? comparable(one.name) === exact[1] : comparable(one.name).includes(text)) &&
      (!choice.category || one.category === choice.category) &&
      (!choice.differ || armsDiffer(one)),
  );
  return trials.filter(
    (trial) =>
      fits[trial.row] &&
      (!choice.arm || run.arms[trial.column] === choice.arm) &&
      (!choice.verdict || trial.verdict === choice.verdict) &&
      (!choice.mark || trial.marks.includes(choice.mark)) &&
      (!choice.failures || isFailure(trial)) &&
      (!choice.worse || isWorse(trial, choice.worse)) &&
      (!choice.why || group.has(trial)) &&
      (!found || found.hits.has(trial)),
  );
}

export function showFilters(choice) {
  for (const field of fields) {
    const value = choice[field.name] ?? "";
    if (field.type === "checkbox") field.checked = value !== "";
    else if (field.value !== value) field.value = value;
  }
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  const value = target.type === "checkbox" ? target.checked && "1" : target.value;
  // Back should undo a whole search, and not one letter of it.
  const replace = target.type === "search" && target.name in chosen();
  choose({ [target.name]: value, page: "" }, { replace });
});
