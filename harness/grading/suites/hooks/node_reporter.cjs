// A reporter for `node --test`. It writes one JSON list of each test's name and outcome.
const path = require("path");

function outcomeOf({ type, data }) {
  if (data.skip !== undefined || data.todo !== undefined) return "waived";
  return type === "test:pass" ? "passed" : "failed";
}

function onlyRepeatsItsTests(details, outcome) {
  const hasNoFaultOfItsOwn =
    outcome === "passed" || details?.error?.failureType === "subtestsFailed";
  return details?.type === "suite" && hasNoFaultOfItsOwn;
}

module.exports = async function* (events) {
  const outcomes = [];
  const names = [];
  let file = "";
  for await (const event of events) {
    const { type, data } = event;
    if (type === "test:start") {
      names.splice(data.nesting, names.length, data.name);
      if (data.nesting === 0) file = data.file || "";
    } else if (type === "test:pass" || type === "test:fail") {
      const outcome = outcomeOf(event);
      // Node reports a file in the place of its tests if it heard of none.
      if (data.nesting === 0 && path.resolve(data.name) === file) {
        outcomes.push([file, outcome]);
      } else if (!onlyRepeatsItsTests(data.details, outcome)) {
        const name = [...names.slice(0, data.nesting), data.name].join(" > ");
        outcomes.push([`${file}::${name}`, outcome]);
      }
    }
  }
  yield JSON.stringify(outcomes);
};
