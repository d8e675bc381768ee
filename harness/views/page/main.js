import { announce, chosen, onChoice } from "./address.js";
import { byId } from "./dom.js";
import { columnsFor, filtersIn, matching, showFilters } from "./filters.js";
import { showGrid } from "./grid.js";
import { search, showHits } from "./search.js";
import { showTeams } from "./teams.js";
import { showTrial } from "./trial.js";

let shownGrid = null;
let gridShows = { matched: [] };

async function filtered(choice, wanted) {
  showFilters(choice);
  const found = await search(choice.find);
  if (wanted !== shownGrid) return;
  const matched = matching(choice, found);
  gridShows = { matched, columns: columnsFor(choice), page: choice.page };
  showHits(found, matched);
  showGrid(gridShows);
}

onChoice((choice) => {
  const wanted = `${filtersIn(choice)} ${choice.page}`;
  if (wanted !== shownGrid) {
    shownGrid = wanted;
    filtered(choice, wanted).catch((error) => {
      byId("searching").value = error.message;
    });
  }
  showTrial(choice, () => gridShows.matched);
  if ("method" in choice) byId("method").open = true;
});
announce();
showTeams();
if (chosen().case && !chosen().call) byId("trials").scrollIntoView();

// A link that sets a filter also says which part of the page to go to.
addEventListener("click", ({ target }) => {
  const part = target.closest("[data-then]")?.dataset.then;
  if (part) byId(part).scrollIntoView();
});

// Paper has no pager, and nothing on it can be unfolded.
let unfolded = [];
addEventListener("beforeprint", () => {
  showGrid({ ...gridShows, isWhole: true });
  unfolded = [...document.querySelectorAll("main > section details:not([open])")];
  for (const details of unfolded) details.open = true;
});
addEventListener("afterprint", () => {
  showGrid(gridShows);
  for (const details of unfolded) details.open = false;
});
