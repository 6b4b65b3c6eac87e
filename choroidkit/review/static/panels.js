// Renders the queue, the measurements and the messages. Strings from files or graders are set as text, never as HTML.

export const getElement = (id) => document.getElementById(id);
export const getColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
// Return [colour, dash pattern] for the other grader at `index`.
export const getGraderStyle = (index) => [getColour(`grader-${index % 3}`), [[9, 4], [2, 3], [9, 3, 2, 3]][index % 3]];
const COLUMN_HEADINGS = { thickness_um: "µm", thickness_px: "px", cvi: "CVI", vessel_fraction: "Vessels" };

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const hasVerdict = (scan) => ["accepted", "rejected", "settled"].includes(scan.done) && !scan.disputed;

function createBadges({ status, done, disputed }) {
  const states = [disputed ? "disputed" : done, status].filter(Boolean);
  return (done === "rejected" && !disputed ? [done] : states).map((state) => createElement("small", { className: state }, state));
}

const createQueueItem = (scan) =>
  createElement("li", { id: `scan-${scan.index}`, title: scan.name }, createElement("span", {}, scan.name), ...createBadges(scan));

export function renderQueue(scans) {
  const items = document.createDocumentFragment();
  for (const scan of scans) items.append(createQueueItem(scan));
  getElement("queue").replaceChildren(items);
  getElement("empty-queue").hidden = scans.length > 0;
}

export function renderCurrentEntry(scan, queue) {
  getElement(`scan-${scan.index}`)?.replaceWith(createQueueItem(scan));
  const verdictCount = queue.filter(hasVerdict).length;
  Object.assign(getElement("progress"), { max: queue.length, value: verdictCount });
  getElement("progress-label").textContent = `${verdictCount} of ${queue.length} judged`;
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  getElement(`scan-${scan.index}`)?.setAttribute("aria-current", "true");
  getElement(`scan-${scan.index}`)?.scrollIntoView({ block: "nearest" });
}

export function clearScanDetails(name) {
  getElement("name").textContent = name;
  for (const id of ["about", "measurements", "status", "save-state", "reason", "advice"]) getElement(id).replaceChildren();
  getElement("volume").hidden = getElement("graders").hidden = true;
}

export function renderScanDetails(scan, commands) {
  for (const id of ["name", "about", "advice"]) getElement(id).textContent = scan[id];
  const staleNotice = scan.out_of_date && `Out of date: ${scan.out_of_date}. Run choroidkit quantify first.`;
  getElement("reason").textContent = [staleNotice, scan.reason && `${scan.reason}.`, scan.gaps].filter(Boolean).join(" ");
  Object.assign(getElement("status"), { textContent: scan.status, className: `status ${scan.status}` });
  const verdict = scan.verdict === "accepted earlier" ? "accepted before it was measured again" : scan.verdict;
  getElement("save-state").textContent = [scan.graders && "in the tables", scan.edited && "edits saved", verdict].filter(Boolean).join(", ");
  document.querySelector("[data-command=undo]").disabled = !scan.can_undo;
  document.querySelector("[data-command=redo]").disabled = !scan.can_redo;
  document.querySelector("[data-command=resetEdits]").disabled = !scan.done;
  document.querySelector("[data-command=togglePropagation]").hidden = !scan.map;
  const headings = [scan.whose ? `Region (${scan.whose})` : "Region", ...scan.columns]
    .map((name) => createElement("th", {}, COLUMN_HEADINGS[name] ?? name));
  document.querySelector("thead").replaceChildren(createElement("tr", {}, ...headings));
  getElement("measurements").replaceChildren(...scan.regions.map(({ name, status, reason, values }) =>
    createElement("tr", { title: reason ?? "", className: `is-${status}` },
      ...[name, ...values].map((text) => createElement("td", {}, text || (scan.partial && values[0] ? "…" : "–"))))));
  renderGraders(scan.graders, commands);
}

function renderGraders(graders, commands) {
  getElement("graders").hidden = !graders;
  if (!graders) return;
  const { work: reviews, differ: isDisputed, between, kept: selectedGrader, settled_by: adjudicator } = graders;
  const otherReviews = reviews.filter(({ own }) => !own);
  const createGraderItem = (review) => {
    const name = createElement("b", {}, review.grader + (review.own ? " (you)" : ""));
    if (!review.own) name.style.color = getGraderStyle(otherReviews.indexOf(review))[0];
    const frameButtons = review.frames.slice(0, 12)
      .map((frame) => createElement("button", { onclick: () => commands.goToFrame(frame) }, `${frame}`));
    const adjudicateButton = createElement("button", { onclick: () => commands.adjudicate(review.grader, between) }, `Keep ${review.grader}'s`);
    return createElement("li", {}, name, ` ${review.did}`, createElement("p", {}, review.figures.join(", ")),
      ...(frameButtons.length && commands.isVolume() ? [createElement("p", {}, "Frames ", ...frameButtons)] : []),
      ...(isDisputed && review.grader !== selectedGrader ? [adjudicateButton] : []));
  };
  const heading = selectedGrader ? `The tables have ${selectedGrader}'s${adjudicator ? `, as ${adjudicator} chose` : ""}` : "The graders disagree";
  getElement("graders").replaceChildren(createElement("h2", {}, heading), createElement("ul", {}, ...reviews.map(createGraderItem)));
}

export function showMessage(text, severity = "error") {
  Object.assign(getElement("message"), { textContent: text, hidden: !text, className: severity });
}

export function showBanner(id, text) {
  Object.assign(getElement(id), { textContent: text ?? "", hidden: !text });
}
