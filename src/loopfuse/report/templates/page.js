// The page reads without this. It adds the filter, the chosen row and the heat map's figures.
const rows = [...document.querySelectorAll("nav tbody tr")];

const filter = document.querySelector("nav input");
filter.hidden = false;
filter.addEventListener("input", () => {
  const wanted = filter.value.trim().toLowerCase();
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
});

function showChoice() {
  document.querySelector("tr.chosen")?.classList.remove("chosen");
  (rows[location.hash.replace("#run-", "") - 1] ?? rows[0]).classList.add("chosen");
}
addEventListener("hashchange", showChoice);
showChoice();

addEventListener("pointermove", (event) => {
  const map = event.target.closest?.("g[data-values]");
  if (!map) return;
  const size = Number(map.dataset.size), first = Number(map.dataset.first);
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  const cells = [point.x, point.y + 0.5].map((at) => Math.max(0, Math.min(size - 1, Math.floor(at))));
  const low = Math.min(...cells), high = Math.max(...cells);
  const value = low === high ? 100 : map.dataset.values.split(",")[(high * (high - 1)) / 2 + low];
  map.closest("figure").querySelector("output").textContent =
    `steps ${first + low} and ${first + high}: ${(value / 100).toFixed(2)}`;
});
