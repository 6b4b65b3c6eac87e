// Filters and sorts the scans by the query in the URL fragment. Requires scans.js.
// A classic script, because browsers do not load ES modules from file: URLs.

const getElement = (id) => document.getElementById(id);
const parseQuery = () => new URLSearchParams(location.hash.slice(1));
// A column filter is the query parameter `is-HEADING=value`.
const COLUMN_FILTER_PREFIX = "is-";

function selectScans(query) {
  const searchTerms = (query.get("text") ?? "").toLowerCase().split(/\s+/);
  const columnFilters = [...query].filter(([name]) => name.startsWith(COLUMN_FILTER_PREFIX));
  const matchesQuery = (scan) => {
    scan.searchText ??= [...scan.cells, ...Object.values(scan.traits), scan.more].join(" ").toLowerCase();
    return (query.get("status") ?? scan.status) === scan.status && searchTerms.every((term) => scan.searchText.includes(term)) &&
      columnFilters.every(([name, value]) => scan.traits[name.slice(COLUMN_FILTER_PREFIX.length)]?.toLowerCase() === value.toLowerCase());
  };
  const matches = SCAN_TABLE.scans.filter(matchesQuery);
  if (!query.has("sort")) return matches;
  const [column, sign] = [Number(query.get("sort")), query.has("down") ? -1 : 1];
  const compareCells = SCAN_TABLE.numeric.includes(column)
    ? (a, b) => parseFloat(a) - parseFloat(b)
    : new Intl.Collator(undefined, { numeric: true }).compare;
  // Empty cells sort last in both directions.
  return matches.sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) => (a && b ? sign * compareCells(a, b) : !a - !b));
}
