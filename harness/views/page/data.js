// The grid is in the page. The rest is in parts, of which the page holds only the last.
import { byId, code, make, prose, quiet } from "./dom.js";

export const run = JSON.parse(byId("grid-data").textContent);

// Every planned trial, in the order of the grid. One with no call has no `data`.
export const trials = [];
export const cases = run.cases.map(([name, arms, category], row) => ({
  name,
  category,
  arms: arms.map((cells, column) =>
    cells.map((cell, place) => {
      const trial = { verdict: "missing", others: [], marks: [], ...cell, row, column, place };
      trials.push(trial);
      return trial;
    }),
  ),
}));

const callsOf = (trial) => [trial.call, ...trial.others].map((call) => [call, trial]);
const byCall = new Map(trials.flatMap(callsOf));
export const trialOf = (call) => byCall.get(Number(call));

export function placeOf({ place }) {
  const repeat = run.repeats > 1 && `repeat ${Math.floor(place / run.steps) + 1}`;
  return [repeat, run.steps > 1 && `step ${(place % run.steps) + 1}`].filter(Boolean);
}

const KEPT_PARTS = 16;
const parts = new Map();
const awaited = new Map();
globalThis.receivePart = (number, values) => awaited.get(number)?.(values);

function fetchPart(number) {
  if (number === run.lastPart) return Promise.resolve(JSON.parse(byId("last-part").textContent));
  return new Promise((resolve, reject) => {
    const script = make("script", { src: `trials/part-${number}.js` });
    awaited.set(number, resolve);
    script.addEventListener("load", () => script.remove());
    script.addEventListener("error", () => {
      parts.delete(number);
      reject(new Error("A part of this report is missing. Keep the folder “trials” beside it."));
    });
    document.head.append(script);
  });
}

export async function load([number, place]) {
  if (!parts.has(number)) parts.set(number, fetchPart(number));
  const part = parts.get(number);
  if (parts.size > KEPT_PARTS) parts.delete(parts.keys().next().value);
  return (await part)[place];
}

export async function storedText(reference, isProse) {
  try {
    const { text, note } = await load(reference);
    return [text !== null && (isProse ? prose : code)(text), quiet(note)];
  } catch (error) {
    return quiet(error.message);
  }
}
