// Finding a word or a command in the steps of every trial. It matches as `harness search` does.
import { addressWith } from "./address.js";
import { cases, load, run, trials } from "./data.js";
import { byId, counted, fill, isolated, make } from "./dom.js";

const MOST_LISTED = 50;
const [BEFORE, AFTER] = [40, 100];
export const ACTIONS = ["command", "tool", "edit"];

// A search is literal, and ignores case.
export const patternFor = (text) => new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");

export function searchedIn({ kind, title, diff, texts }) {
  const parts = [ACTIONS.includes(kind) && title, diff, ...texts.map(([, text]) => text)];
  return parts.filter(Boolean).join("\n");
}

function* hitsIn(trial, attempts, pattern) {
  for (const { call, steps } of attempts) {
    for (const [place, step] of steps.entries()) {
      const text = searchedIn(step);
      const found = pattern.exec(text);
      if (!found) continue;
      const end = found.index + found[0].length;
      const before = text.slice(Math.max(found.index - BEFORE, 0), found.index).split("\n");
      const [after] = text.slice(end, end + AFTER).split("\n");
      yield { trial, call, step: place + 1, line: [before.at(-1), found[0], after] };
    }
  }
}

function listed({ trial, call, step, line: [before, match, after] }) {
  const where = [isolated(cases[trial.row].name), " in ", isolated(run.arms[trial.column])];
  const link = make("a", { href: addressWith({ call, step }) }, where, `, step ${step}`);
  const line = make("code", { dir: "ltr" }, before, make("mark", {}, match), after);
  return make("li", {}, link, " ", line);
}

let latest = { text: "", found: Promise.resolve(null) };

async function searched(text) {
  const [pattern, found] = [patternFor(text), { hits: new Map(), withoutSteps: 0 }];
  byId("searching").value = "Searching…";
  for (const trial of trials.filter((one) => one.data)) {
    const { attempts } = await load(trial.data);
    if (latest.text !== text) return null;
    found.withoutSteps += attempts.filter((call) => call.noSteps).length;
    const hits = [...hitsIn(trial, attempts, pattern)];
    if (hits.length) found.hits.set(trial, hits);
  }
  return found;
}

// Gives the hits by trial, or null if there is nothing to look for.
export function search(text = "") {
  if (text !== latest.text) {
    latest = { text };
    latest.found = text.trim() ? searched(text) : Promise.resolve(null);
  }
  return latest.found;
}

export function showHits(found, matched) {
  const hits = found ? matched.flatMap((trial) => found.hits.get(trial)) : [];
  const said = [`Found ${counted(hits.length, "step")}, in ${counted(matched.length, "trial")}.`];
  if (hits.length > MOST_LISTED) said.push(`These are the first ${MOST_LISTED}.`);
  if (found?.withoutSteps) {
    said.push(`Not searched: ${counted(found.withoutSteps, "call")} with no steps.`);
  }
  byId("searching").value = found ? said.join(" ") : "";
  fill(byId("hits"), hits.slice(0, MOST_LISTED).map(listed));
}
