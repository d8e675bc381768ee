// Each team as a table of its files by its members, and as a timeline of its turns.
import { addressWith } from "./address.js";
import { badges, turnParts } from "./call.js";
import { load, run } from "./data.js";
import { byId, fill, folded, isolated, make, quiet, table } from "./dom.js";

function turnRow(turn) {
  const link = make("a", { href: addressWith({ call: turn.call, step: "" }) }, `call ${turn.call}`);
  const who = [isolated(turn.member), quiet([`round ${turn.round}, `, link]), badges(turn)];
  return [who, ...Object.values(turnParts(turn))];
}

function dealing({ call, round, step, kind, text }, hasRounds) {
  const link = make("a", { href: addressWith({ call, step }) }, text);
  return make("li", { className: kind }, hasRounds && `round ${round}: `, link);
}

function filesByMembers(members, { files, turns, marks }) {
  const hasRounds = turns.some(({ round }) => round > 1);
  const cell = (dealings, member) => {
    const own = dealings.filter((one) => one.member === member);
    return make(
      "ul",
      { className: "dealings" },
      own.map((one) => dealing(one, hasRounds)),
    );
  };
  const row = ([path, dealings]) => [isolated(path), ...members.map((one) => cell(dealings, one))];
  const heading = (member) => {
    const last = turns.findLast((turn) => turn.member === member);
    return [isolated(member), " ", last && badges({ ...last, marks: marks[last.call] })];
  };
  const shown = table(["File", ...members.map(heading)], files.map(row));
  shown.classList.add("by-member");
  return files.length ? shown : quiet("No member left a file in the scratch folder.");
}

function inOneArm(members, own) {
  const { arm, repeat, isShared, turns } = own;
  const timeline = () => table(["Turn", ...Object.keys(turnParts(turns[0]))], turns.map(turnRow));
  return [
    make("h3", {}, isolated(arm), run.repeats > 1 && `, repeat ${repeat}`),
    !isShared && quiet("Each member has a scratch folder of its own."),
    filesByMembers(members, own),
    folded("Turn by turn", false, timeline),
  ];
}

function team([members, reference], place) {
  const names = members.map((name, number) => [number > 0 && ", ", isolated(name)]);
  const arms = (all) =>
    all.length ? all.map((one) => inOneArm(members, one)) : quiet("It has no call.");
  const content = () => load(reference).then(arms, (error) => quiet(error.message));
  return folded([`Team ${place + 1}: `, names], place === 0, content);
}

export function showTeams() {
  if (run.teams) fill(byId("teams"), run.teams.map(team));
}
