// The dialog with one trial, and the same trial of the other arms.
import { addressWith, choose, chosen } from "./address.js";
import { badges, compared, told } from "./call.js";
import { cases, load, placeOf, run, storedText, trialOf } from "./data.js";
import { byId, fill, folded, isolated, make, quiet, table } from "./dom.js";
import { focusOn, pageOf } from "./grid.js";

const ANSWER_CHARACTERS = 200;
const dialog = byId("trial");
let current = null;
let neighbours = {};
let showing = 0;

function attemptIn(calls, wanted) {
  const counted = calls.find((one) => one.counted);
  return calls.find(({ call }) => call === wanted) ?? counted ?? calls.at(-1);
}

function attempts({ attempts: calls, prompt, expected }, wanted) {
  const open = attemptIn(calls, wanted);
  const question = folded("Question", true, () => storedText(prompt, true));
  question.className = "question";
  const attempt = (one) => {
    const title = `Call ${one.call}${one.counted ? "" : ", which does not count"}`;
    return folded(title, one === open, () => told(one, expected));
  };
  return [question, calls.length > 1 ? calls.map(attempt) : told(open, expected)];
}

function answers(peers, loaded) {
  const row = (peer, number) => {
    const answer = (loaded[number] && attemptIn(loaded[number].attempts).answer) ?? "";
    const start =
      answer.slice(0, ANSWER_CHARACTERS) + (answer.length > ANSWER_CHARACTERS ? "…" : "");
    const address = peer.data && peer !== current && addressWith({ call: peer.call });
    const arm = isolated(run.arms[peer.column]);
    return [address ? make("a", { href: address }, arm) : arm, badges(peer), start];
  };
  return table(["Arm", "Verdict", "Answer"], peers.map(row));
}

function column(peer, data, wanted) {
  const title = make("h3", {}, isolated(run.arms[peer.column]));
  const parts = data ? compared(attemptIn(data.attempts, wanted)) : [quiet("It has no call.")];
  const boxes = parts.map((part) => make("div", {}, part));
  return make("section", {}, title, boxes);
}

async function body(trial, { call, side }) {
  const peers = cases[trial.row].arms.map((arm) => arm[trial.place]);
  const loaded = await Promise.all(peers.map((peer) => peer.data && load(peer.data)));
  if (side) {
    const columns = peers.map((peer, number) => column(peer, loaded[number], Number(call)));
    return make("div", { className: "columns" }, columns);
  }
  return [peers.length > 1 && answers(peers, loaded), attempts(loaded[trial.column], Number(call))];
}

function neighboursOf(trial, matched) {
  const order = (one) =>
    one.row - trial.row || one.column - trial.column || one.place - trial.place;
  const called = matched.filter((one) => one.data);
  return {
    previous: called.findLast((one) => order(one) < 0),
    next: called.find((one) => order(one) > 0),
  };
}

export async function showTrial(choice, matched) {
  const [last, turn] = [current, ++showing];
  current = trialOf(choice.call);
  fill(byId("trial-body")); // this also stops an output that is running
  if (!current) {
    dialog.close();
    if (last) focusOn(last);
    return;
  }
  const where = [...placeOf(current), `call ${choice.call}`].map((part) => `, ${part}`);
  const [name, arm] = [cases[current.row].name, run.arms[current.column]];
  fill(byId("trial-title"), isolated(name), " in ", isolated(arm), where);
  neighbours = neighboursOf(current, matched);
  for (const way of ["previous", "next"]) byId(way).ariaDisabled = String(!neighbours[way]);
  Object.assign(byId("side"), { hidden: run.arms.length < 2, ariaPressed: String(!!choice.side) });
  dialog.classList.toggle("wide", Boolean(choice.side));
  if (!dialog.open) dialog.showModal();
  const parts = await body(current, choice).catch((error) => quiet(error.message));
  if (turn !== showing) return;
  fill(byId("trial-body"), parts);
  dialog.scrollTop = 0;
}

function go(way) {
  const trial = neighbours[way];
  if (trial) choose({ call: trial.call, page: pageOf(trial) > 1 && pageOf(trial) });
}

for (const way of ["previous", "next"]) byId(way).addEventListener("click", () => go(way));
byId("side").addEventListener("click", () => choose({ side: !chosen().side && "1" }));
byId("close").addEventListener("click", () => choose({ call: "" }));
dialog.addEventListener("close", () => dialog.open || choose({ call: "" }));
addEventListener("keydown", (event) => {
  const way = { ArrowLeft: "previous", ArrowRight: "next" }[event.key];
  const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);
  if (way && isPlain && dialog.open) go(way);
});
