import { announce, onChoice } from "./address.js";
import { filtersIn, matching, showFilters } from "./filters.js";
import { showGrid } from "./grid.js";
import { showTeams } from "./teams.js";
import { showTrial } from "./trial.js";

let shownGrid = null;
let matched = [];

onChoice((choice) => {
  const wantedGrid = `${filtersIn(choice)} ${choice.page}`;
  if (wantedGrid !== shownGrid) {
    shownGrid = wantedGrid;
    matched = matching(choice);
    showFilters(choice);
    showGrid(matched, choice.page);
  }
  showTrial(choice, matched);
});
announce();
showTeams();
