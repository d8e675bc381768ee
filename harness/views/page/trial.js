// The dialog with one trial, and the same trial of the other arms.
import { addressWith, choose, chosen } from "./address.js";
import { badges, compared, pages, told } from "./call.js";
import { cases, load, placeOf, run, trialOf } from "./data.js";
import { byId, fill, isolated, make, quiet, table } from "./dom.js";
import { focusOn, pageOf } from "./grid.js";
import { partingOf, showStep } from "./steps.js";

const ANSWER_CHARACTERS = 200;
const dialog = byId("trial");
let current = null;
let matchedNow = () => [];
let showing = { view: "", done: null };

function attemptIn(calls, wanted) {
  const counted = calls.find((one) => one.counted);
  return calls.find(({ call }) => call === wanted) ?? counted ?? calls.at(-1);
}

// The other arm's call at the same point of its trial. Of several tries, it is the last.
function counterpart(calls, own) {
  const same = calls.filter((one) => one.stage === own.stage);
  return same.includes(own) ? own : same.at(-1);
}

// A link to each call of a trial that has several, so that a mark on an earlier one shows.
function callList(calls, open) {
  const link = (one) => {
    const href = addressWith({ call: one.call, step: "" });
    const title = `Call ${one.call}, ${one.stage}${one.counted ? "" : ", not counted"} `;
    return make("a", { href, ariaCurrent: String(one === open) }, title, badges(one));
  };
  return (
    calls.length > 1 && make("nav", { className: "calls", ariaLabel: "Calls" }, calls.map(link))
  );
}

function answers(peers, loaded) {
  const row = (peer, number) => {
    const answer = (loaded[number] && attemptIn(loaded[number].attempts).answer) ?? "";
    const start =
      answer.slice(0, ANSWER_CHARACTERS) + (answer.length > ANSWER_CHARACTERS ? "…" : "");
    const address = peer.data && peer !== current && addressWith({ call: peer.call, step: "" });
    const arm = isolated(run.arms[peer.column]);
    return [address ? make("a", { href: address }, arm) : arm, badges(peer), start];
  };
  return table(["Arm", "Verdict", "Answer"], peers.map(row));
}

function column(peer, call, partsAt, stage) {
  const where = call && make("span", { className: "quiet" }, ` call ${call.call}, ${stage}`);
  const title = make("h3", {}, isolated(run.arms[peer.column]), where);
  const lacks = quiet(peer.data ? `It has no ${stage}.` : "It has no call.");
  const boxes = (call ? compared(call, partsAt) : [lacks]).map((part) => make("div", {}, part));
  return make("section", {}, title, boxes);
}

// Each other arm is held against the open one, which is marked where the first of them parts.
function sideBySide(peers, loaded, own) {
  const calls = loaded.map((data) => data && counterpart(data.attempts, own));
  const ownPartings = calls.map((call) => call && partingOf(own, call)).filter(Boolean);
  const partsAt = (call) => {
    if (call !== own) return call && partingOf(call, own);
    return ownPartings.length ? Math.min(...ownPartings) : null;
  };
  const columns = peers.map((peer, n) => column(peer, calls[n], partsAt(calls[n]), own.stage));
  return make("div", { className: "columns" }, columns);
}

async function body(trial, { call, side }) {
  const peers = cases[trial.row].arms.map((arm) => arm[trial.place]);
  const loaded = await Promise.all(peers.map((peer) => peer.data && load(peer.data)));
  const data = loaded[trial.column];
  const open = attemptIn(data.attempts, Number(call));
  const calls = callList(data.attempts, open);
  if (side) return [calls, sideBySide(peers, loaded, open)];
  const others = peers.length > 1 && [make("h3", {}, "In each arm"), answers(peers, loaded)];
  return [pages(open), calls, told(open, data), others];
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

async function showBody(choice, view) {
  const [name, arm] = [cases[current.row].name, run.arms[current.column]];
  const where = [...placeOf(current), `call ${choice.call}`].map((part) => `, ${part}`);
  fill(byId("trial-title"), isolated(name), " in ", isolated(arm), where, " ", badges(current));
  Object.assign(byId("side"), { hidden: run.arms.length < 2, ariaPressed: String(!!choice.side) });
  dialog.classList.toggle("wide", Boolean(choice.side));
  if (!dialog.open) dialog.showModal();
  const parts = await body(current, choice).catch((error) => quiet(error.message));
  if (view !== showing.view) return;
  fill(byId("trial-body"), parts);
  dialog.scrollTop = 0;
}

// `matched` gives the trials that the filters now show.
export async function showTrial(choice, matched) {
  const last = current;
  [current, matchedNow] = [trialOf(choice.call), matched];
  // A link to another step of the same call must leave what is unfolded as it is.
  const view = JSON.stringify([choice.call, choice.side]);
  if (view !== showing.view) {
    fill(byId("trial-body")); // this also stops an output that is running
    showing = { view };
    showing.done = current && showBody(choice, view);
  }
  if (!current) {
    dialog.close();
    if (last) focusOn(last);
    return;
  }
  await showing.done;
  if (view !== showing.view) return;
  const neighbours = neighboursOf(current, matched());
  for (const way of ["previous", "next"]) byId(way).ariaDisabled = String(!neighbours[way]);
  showStep(choice.call, choice.step);
}

function go(way) {
  const trial = neighboursOf(current, matchedNow())[way];
  if (trial) choose({ call: trial.call, step: "", page: pageOf(trial) > 1 && pageOf(trial) });
}

const close = () => choose({ call: "", step: "" });

for (const way of ["previous", "next"]) byId(way).addEventListener("click", () => go(way));
byId("side").addEventListener("click", () => choose({ side: !chosen().side && "1" }));
byId("close").addEventListener("click", close);
dialog.addEventListener("close", () => dialog.open || close());
addEventListener("keydown", (event) => {
  const way = { ArrowLeft: "previous", ArrowRight: "next" }[event.key];
  const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);
  if (way && isPlain && dialog.open) go(way);
});
