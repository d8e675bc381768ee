// Has Jest, Vitest and `node --test` report each test. Every Node process of a grader loads it.
// A report is an empty file until its run has ended. Old versions of Node have no `node:` prefix.
const fs = require("fs");
const path = require("path");

const REPORTS = "HARNESS_TEST_REPORTS";
const JEST = /\/(?:jest(?:-cli)?\/bin\/jest|react-scripts\/scripts\/test)\.js$/;
const VITEST = /\/vitest\/vitest\.mjs$/;
const RUNS_NO_TEST = /^(?:--(?:version|help|listTests|showConfig|clearCache)|bench|list|init)$/;

// A runner that a test starts then makes no report of its own.
function beginReport(runner) {
  const name = `${runner}-${process.pid}-${Date.now()}.json`;
  const report = path.join(process.env[REPORTS], name);
  delete process.env[REPORTS];
  fs.writeFileSync(report, "");
  return report;
}

function addOptions(...options) {
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
}

function count(words, option) {
  return words.filter((word) => word.split("=")[0] === option).length;
}

// Node has read its reporters by now, so it has to be started again with ours.
function restartWithOurReporter() {
  const given = [...process.execArgv, ...(process.env.NODE_OPTIONS || "").split(" ")];
  const options = [...process.execArgv];
  if (count(given, "--test-reporter") === 0) {
    options.push(`--test-reporter=${parseInt(process.versions.node, 10) < 23 ? "tap" : "spec"}`);
  }
  if (count(given, "--test-reporter-destination") === 0) {
    options.push("--test-reporter-destination=stdout");
  }
  options.push(`--test-reporter=${path.join(__dirname, "node_reporter.cjs")}`);
  options.push(`--test-reporter-destination=${beginReport("node")}`);
  const words = [...options, ...process.argv.slice(1)];
  const { status } = require("child_process").spawnSync(process.execPath, words, {
    stdio: "inherit",
  });
  process.exit(status === null ? 1 : status);
}

function entryPoint() {
  try {
    return fs.realpathSync(process.argv[1]);
  } catch {
    return "";
  }
}

// A script may be reading the JSON that it asked for, so that must stay where it goes.
function asksForJson(words) {
  return words.some((word) =>
    /^(?:--json|(?:--reporter=)?json$|--outputFile(?:\.json)?(?:=|$))/.test(word),
  );
}

require("./node_exit.cjs");
const words = process.argv.slice(2);
if (process.env[REPORTS] && process.execArgv.includes("--test")) {
  if (process.allowedNodeEnvironmentFlags.has("--test-reporter")) restartWithOurReporter();
} else if (
  process.env[REPORTS] &&
  !asksForJson(words) &&
  !words.some((word) => RUNS_NO_TEST.test(word))
) {
  if (JEST.test(entryPoint())) {
    addOptions("--json", `--outputFile=${beginReport("jest")}`);
  } else if (VITEST.test(entryPoint())) {
    if (count(words, "--reporter") === 0) addOptions("--reporter=default");
    addOptions("--reporter=json", `--outputFile.json=${beginReport("vitest")}`);
  }
}
