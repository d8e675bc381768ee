import { choose } from "./address.js";
import { cases, trials } from "./data.js";
import { byId } from "./dom.js";

const form = byId("filters");
const fields = [...form.elements].filter((field) => field.name);
const comparable = (text) => text.trim().normalize("NFC").toLowerCase();

function isFailure({ verdict, marks }) {
  return marks.includes("cheated") || !["correct", "unscored", "spared"].includes(verdict);
}

function armsDiffer({ arms }) {
  const result = ({ verdict, marks }) => (marks.includes("cheated") ? "cheated" : verdict);
  return new Set(arms.map((arm) => String(arm.map(result).sort()))).size > 1;
}

export const filtersIn = (choice) => JSON.stringify(fields.map(({ name }) => choice[name]));

export function matching(choice) {
  const text = comparable(choice.case ?? "");
  const fits = cases.map(
    (one) => comparable(one.name).includes(text) && (!choice.differ || armsDiffer(one)),
  );
  return trials.filter(
    (trial) =>
      fits[trial.row] &&
      (!choice.verdict || trial.verdict === choice.verdict) &&
      (!choice.mark || trial.marks.includes(choice.mark)) &&
      (!choice.failures || isFailure(trial)),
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
  const replace = target.type === "search" && location.hash.includes("case=");
  choose({ [target.name]: value, page: "" }, { replace });
});
