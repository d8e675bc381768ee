// `node --test` takes a file that exits 0 as passed, even if the code that it tests ended it early.
const file = process.argv[1] || "";

if (process.env.NODE_TEST_CONTEXT && !process.env.HARNESS_IN_A_TEST && file.startsWith("/")) {
  process.env.HARNESS_IN_A_TEST = "1"; // a program that the test starts may exit as it likes
  const exit = process.exit;
  const url = require("url").pathToFileURL(file).href;
  const mayExit = [file, url, "node:internal/test_runner", "/node_modules/"];
  process.exit = (code) => {
    const caller = String(new Error().stack).split("\n")[2] || "";
    const status = code === undefined ? process.exitCode : code;
    exit.call(process, mayExit.some((place) => caller.includes(place)) ? status : status || 1);
  };
}
