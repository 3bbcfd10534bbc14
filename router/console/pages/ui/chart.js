// A chart of a period's samples, with operators' actions on it. The legend is of the whole, or of what is under the pointer.
import { h, patch, svg } from "../lib/dom.js";
import { compact, count, words } from "../lib/format.js";

/** @typedef {{name: string, color: string, figure: "routed" | "acknowledged" | "failed" | "ready" | "dead"}} Series */

const clock = new Intl.DateTimeFormat("en", { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** @param {number} seconds since 1970 */
const when = (seconds) => clock.format(seconds * 1000);

/** A round number that has a round half, and is no less than `most`. @param {number} most */
function axisTop(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 2)));

  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= Math.max(most, 2)) ?? 10);
}

/** @param {string} axis @param {string[]} texts */
function labels(axis, texts) {
  return h(
    "div",
    { class: axis, "aria-hidden": "true" },
    texts.map((text) => h("span", {}, text)),
  );
}

/** @param {ChartAction} action */
function describe({ at, action, role, times }) {
  return `${when(at)}: ${words(action)} by ${role}${times > 1 ? `, ${count(times)} times` : ""}`;
}

export class Chart {
  element = h("div", { class: "chart" });
  /** @type {Charted | null} */
  #shown = null;
  /** From 0 at the left edge to 1. @type {number | null} */
  #pointer = null;
  #series;
  #isFlow;

  /** @param {Series[]} series @param {"flow" | "level"} kind a flow adds up, and is drawn as so many a minute */
  constructor(series, kind) {
    this.#series = series;
    this.#isFlow = kind === "flow";
    this.element.onpointermove = (event) => {
      const plot = this.element.querySelector("svg")?.getBoundingClientRect();

      this.#pointer = plot ? (event.clientX - plot.left) / plot.width : null;
      this.update(this.#shown);
    };
    this.element.onpointerleave = () => {
      this.#pointer = null;
      this.update(this.#shown);
    };
  }

  /** @param {Charted | null} shown */
  update(shown) {
    this.#shown = shown;
    patch(this.element, shown && this.#draw(shown));
  }

  /** @param {ChartStep} step @param {Series} series */
  #height(step, { figure }) {
    return (step[figure] ?? 0) / (this.#isFlow ? (step.until - step.since) / 60 : 1);
  }

  /** @param {ChartStep[]} steps @param {string} caption */
  #legend(steps, caption) {
    const sampled = steps.some((step) => step.sampled);
    const entries = this.#series.map(({ name, color, figure }) => {
      const values = steps.map((step) => step[figure] ?? 0);
      const value = this.#isFlow ? values.reduce((sum, each) => sum + each, 0) : Math.max(0, ...values);

      return h("li", { class: color }, name, h("strong", {}, sampled ? compact(value) : "–"));
    });

    return h("div", { class: "legend" }, h("ul", {}, entries), h("span", {}, sampled ? caption : "Not sampled"));
  }

  /** Each step is level, and joins only a sampled one. @param {ChartStep[]} steps
   * @param {(seconds: number) => string} x @param {number} top */
  #lines(steps, x, top) {
    return this.#series.map((series) => {
      const pieces = steps.map((step, i) => {
        const y = (100 - (100 * this.#height(step, series)) / top).toFixed(2);

        return step.sampled ? `${steps[i - 1]?.sampled ? `V${y}` : `M${x(step.since)} ${y}`}H${x(step.until)}` : "";
      });

      return svg("path", { class: `line ${series.color}`, d: pieces.join("") });
    });
  }

  /** @param {Charted} shown */
  #draw({ now, steps, actions }) {
    const first = steps[0].since;
    const x = (/** @type {number} */ seconds) => ((100 * (Math.min(seconds, now) - first)) / (now - first)).toFixed(2);
    const band = (/** @type {ChartStep} */ step) => `M${x(step.since)} 0H${x(step.until)}V100H${x(step.since)}Z`;
    const heights = steps.flatMap((step) => (step.sampled ? this.#series.map((one) => this.#height(step, one)) : []));
    const top = axisTop(Math.max(0, ...heights));
    const pointedAt = this.#pointer === null ? NaN : first + this.#pointer * (now - first);
    const pointed = steps.find((step) => step.since <= pointedAt && pointedAt < step.until);
    const gaps = steps.filter((step) => !step.sampled);
    const marks = [...new Set(actions.map((action) => action.step))].map((step) => {
      const near = actions.filter((action) => action.step === step);
      const title = near.map(describe).join("\n");

      return h("i", { role: "img", "aria-label": title, title, style: `left: ${x(near[0].at)}%` });
    });

    return [
      pointed
        ? this.#legend([pointed], `${when(pointed.since)} to ${when(pointed.until).slice(-5)}`)
        : this.#legend(steps, this.#isFlow ? "In all" : "At most"),
      labels("y-axis", [top, top / 2, 0].map(compact)),
      h(
        "div",
        { class: "plot" },
        svg(
          "svg",
          { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
          svg("path", { class: "gap", d: gaps.map(band).join("") }),
          svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
          svg("path", { class: "cursor", d: pointed ? band(pointed) : "" }),
          this.#lines(steps, x, top),
        ),
        marks,
        gaps.length === steps.length && h("p", { class: "muted" }, "No router has sampled this time."),
      ),
      labels("x-axis", [first, (first + now) / 2, now].map(when)),
    ];
  }
}
