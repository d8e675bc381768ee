// Each team as a timeline of its turns, in every arm and repeat.
import { addressWith } from "./address.js";
import { badges, turnParts } from "./call.js";
import { load, run } from "./data.js";
import { byId, fill, folded, isolated, make, quiet, table } from "./dom.js";

function turnRow(turn) {
  const link = make("a", { href: addressWith({ call: turn.call }) }, `call ${turn.call}`);
  const who = [isolated(turn.member), quiet([`round ${turn.round}, `, link]), badges(turn)];
  return [who, ...Object.values(turnParts(turn))];
}

function timeline({ arm, repeat, turns }) {
  const title = make("h3", {}, isolated(arm), run.repeats > 1 && `, repeat ${repeat}`);
  return [title, table(["Turn", ...Object.keys(turnParts(turns[0]))], turns.map(turnRow))];
}

function team([members, reference], place) {
  const names = members.map((name, number) => [number > 0 && ", ", isolated(name)]);
  const timelines = (all) => (all.length ? all.map(timeline) : quiet("It has no call."));
  const content = () => load(reference).then(timelines, (error) => quiet(error.message));
  return folded([`Team ${place + 1}: `, names], place === 0, content);
}

export function showTeams() {
  if (run.teams) fill(byId("teams"), run.teams.map(team));
}
