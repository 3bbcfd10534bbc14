// The charts of throughput and backlog, summed over all groups, a stream's, or one.
import { Problem } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { Feed } from "../lib/feed.js";
import { parameter, setParameters } from "../lib/page.js";
import { Chart } from "../ui/chart.js";
import { card } from "../ui/parts.js";
import { showing } from "../ui/states.js";

/** The longer ones read many more rows, and so rest longer. */
const RANGES = [
  { name: "Hour", period: "1 hour", step: "1 min", restMs: 5000 },
  { name: "Day", period: "1 day", step: "10 min", restMs: 60000 },
  { name: "Week", period: "7 days", step: "1 hour", restMs: 300000 },
];

const chosen = () => RANGES.find(({ name }) => name.toLowerCase() === parameter("range")) ?? RANGES[0];

/** @param {() => void} onChange */
function rangeButtons(onChange) {
  const element = h("div", { class: "ranges", role: "group", "aria-label": "Range of the charts" });
  const choose = (/** @type {string} */ name) => {
    setParameters({ range: name.toLowerCase() }, "replace");
    draw();
    onChange();
  };
  const button = (/** @type {{name: string}} */ { name }) =>
    h("button", { class: "button small quiet", "aria-pressed": `${name === chosen().name}`, onclick: () => choose(name) }, name);
  const draw = () => patch(element, RANGES.map(button));

  draw();
  return element;
}

/** @param {import("../lib/page.js").Page} page @param {{stream?: string, group?: string}} scope */
export function trafficCharts(page, scope) {
  const throughput = new Chart(
    [
      { name: "Routed", color: "series-2", figure: "routed" },
      { name: "Acknowledged", color: "series-3", figure: "acknowledged" },
      { name: "Failed", color: "series-bad", figure: "failed" },
    ],
    "flow",
  );
  const backlog = new Chart(
    [
      { name: "Ready", color: "series-1", figure: "ready" },
      { name: "Dead", color: "series-bad", figure: "dead" },
    ],
    "level",
  );
  const load = async () => {
    const query = { ...scope, period: chosen().period, step: chosen().step };
    const mayAudit = page.rights.may("audit_log", scope.stream, scope.group);
    const actions = mayAudit ? (await page.read("chart_actions", query)).rows : [];

    return { ...(await page.read("samples", query)), actions };
  };
  const feed = new Feed(page.signal, load, { restMs: () => chosen().restMs });

  feed.listen(({ value, error }) => {
    if (!(error instanceof Problem && error.isOutage)) for (const chart of [throughput, backlog]) chart.update(value ?? null);
  });
  return h(
    "div",
    { class: "halves" },
    card(
      "Throughput a minute",
      [showing(feed, () => null), throughput.element],
      rangeButtons(() => feed.change()),
    ),
    card("Backlog", [showing(feed, () => null), backlog.element]),
  );
}
