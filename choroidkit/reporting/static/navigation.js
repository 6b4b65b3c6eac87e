// Links a scan's page to the previous and next scan in the filtered, sorted overview. Requires query.js.

const scans = selectScans(parseQuery());
const currentIndex = scans.findIndex(({ page }) => page === document.body.dataset.page);
getElement("back").hash = location.hash;
getElement("position").textContent = currentIndex < 0 ? "" : `${currentIndex + 1} of ${scans.length}`;
for (const [id, offset, key] of [["previous", -1, "ArrowLeft"], ["next", 1, "ArrowRight"]]) {
  const scan = currentIndex >= 0 && scans[currentIndex + offset];
  if (!scan) continue;
  Object.assign(getElement(id), { href: `${scan.page}.html${location.hash}`, title: scan.cells[0], hidden: false });
  addEventListener("keydown", (event) => event.key === key && !event.altKey && !event.metaKey && getElement(id).click());
}
