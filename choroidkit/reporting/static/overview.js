// Sorts, filters and paginates the overview table. Requires query.js.

const PAGE_SIZE = 200;
const tableBody = getElement("scans").tBodies[0];
const headings = [...getElement("scans").tHead.rows[0].cells];
const columnSelects = [...document.querySelectorAll("#filters select")];
const statusButtons = [...document.querySelectorAll(".counts button")];
[...tableBody.rows].forEach((row, index) => (SCAN_TABLE.scans[index].row = row));

function renderTable(pageSize = PAGE_SIZE) {
  const query = parseQuery();
  const matches = selectScans(query);
  const start = pageSize === PAGE_SIZE && query.get("start") < matches.length ? Number(query.get("start")) : 0;
  const visibleScans = matches.slice(start, start + pageSize);
  for (const { row, page } of visibleScans) row.querySelector("a").href = `scans/${page}.html${location.hash}`;
  tableBody.replaceChildren(...visibleScans.map(({ row }) => row));

  const filters = [...query].filter(([name]) => !["sort", "down", "start"].includes(name));
  const filterText = filters.map(([name, value]) => `${name.replace(COLUMN_FILTER_PREFIX, "")}: ${value}`).join("; ");
  getElement("filtered").hidden = !filters.length;
  getElement("matches").textContent = `${matches.length || "None"} of ${SCAN_TABLE.scans.length} fit the filter (${filterText}).`;
  getElement("filter").value = query.get("text") ?? "";
  for (const select of columnSelects) select.value = query.get(COLUMN_FILTER_PREFIX + select.name) ?? "";
  for (const button of statusButtons) button.ariaPressed = String(button.value !== "" && button.value === query.get("status"));
  headings.forEach((heading, column) => {
    heading.ariaSort = query.get("sort") === String(column) ? (query.has("down") ? "descending" : "ascending") : null;
  });
  getElement("pager").hidden = matches.length <= pageSize;
  getElement("position").textContent = `${start + 1} to ${start + visibleScans.length} of ${matches.length}`;
  Object.assign(getElement("previous"), { disabled: start === 0, onclick: () => updateQuery({ start: start - PAGE_SIZE }) });
  Object.assign(getElement("next"), { disabled: start + PAGE_SIZE >= matches.length, onclick: () => updateQuery({ start: start + PAGE_SIZE }) });
}

function updateQuery(values, query = parseQuery()) {
  for (const [name, value] of Object.entries({ start: "", ...values })) value ? query.set(name, value) : query.delete(name);
  history.replaceState(null, "", `#${query}`);
  renderTable();
}

headings.forEach((heading, column) => {
  heading.onclick = () => updateQuery({ sort: String(column), down: heading.ariaSort === "ascending" && "1" });
  heading.onkeydown = (event) => event.key === "Enter" && heading.onclick();
});
for (const select of columnSelects) select.onchange = () => updateQuery({ [COLUMN_FILTER_PREFIX + select.name]: select.value });
for (const button of statusButtons) {
  button.onclick = () => {
    updateQuery({ status: button.ariaPressed === "true" ? "" : button.value });
    getElement("filters").scrollIntoView({ block: "center" });
  };
}
getElement("filter").oninput = () => updateQuery({ text: getElement("filter").value });
getElement("clear-filters").onclick = () => updateQuery({}, new URLSearchParams());
addEventListener("hashchange", () => renderTable());
addEventListener("beforeprint", () => {
  renderTable(SCAN_TABLE.scans.length);
  for (const details of document.querySelectorAll("details")) details.open = true;
});
addEventListener("afterprint", () => renderTable());
renderTable();
